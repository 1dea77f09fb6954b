package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	statusInterval  = time.Second
	undefinedObject = "42704"
)

// errUnpublished means that the slot can never be read further. Before Postgres 18, decoding fails at WAL that was
// written while the publication did not exist.
var errUnpublished = errors.New("the slot has WAL from a time without the publication")

// replication is the connection to a walsender. One goroutine receives; any may acknowledge.
type replication struct {
	shard  *source.Shard
	conn   *pgconn.PgConn
	socket *batchedSocket
	// position is the LSN that the server is told has been flushed.
	position atomic.Uint64
	sending  sync.Mutex
	// sent is when the last acknowledgement was.
	sent atomic.Pointer[time.Time]
}

func connect(ctx context.Context, shard *source.Shard) (*replication, error) {
	// These timeouts bound how long a frozen process can keep the slot and the reader's lock from the others.
	cfg, err := pg.Config(shard.URL, map[string]string{
		"replication": "database", "wal_sender_timeout": "10s", "idle_session_timeout": "10s",
	})
	if err != nil {
		return nil, err
	}
	r := &replication{shard: shard}
	config := &cfg.ConnConfig.Config
	dial := config.DialFunc
	// The batching goes below TLS, because a TLS connection returns only one record for each read.
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		started := time.Now()
		conn, err := dial(ctx, network, address)
		// Once connected, pgconn dials again only to send a cancel request, and does so from another goroutine.
		if err != nil || r.conn != nil {
			return conn, err
		}
		r.socket = newBatchedSocket(conn, time.Since(started))
		return r.socket, nil
	}
	r.conn, err = pgconn.ConnectConfig(ctx, config)
	return r, err
}

// takeReaderLock takes the advisory lock that makes this process the shard's only reader, or gives errLockTaken. It is
// taken on the replication connection, so that the lock and the slot are released together. It tries more than once,
// because another process's look at the lock holds it for an instant.
func (r *replication) takeReaderLock(ctx context.Context) error {
	const attempts = 3
	for range attempts {
		results, err := r.conn.Exec(ctx, "SELECT pg_try_advisory_lock("+r.shard.ReaderLockKeySQL()+")").ReadAll()
		if err != nil || string(results[0].Rows[0][0]) == "t" {
			return err
		}
	}
	return errLockTaken
}

// forkFrom returns the LSN at which the present timeline's history left an earlier timeline, or 0 if that is no
// ancestor.
func (r *replication) forkFrom(ctx context.Context, ancestor, present int32) (schema.LSN, error) {
	history, err := pglogrepl.TimelineHistory(ctx, r.conn, present)
	if pg.Is(err, pg.UndefinedFile) {
		return 0, nil
	}
	for line := range strings.Lines(string(history.Content)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.Itoa(int(ancestor)) {
			return schema.ParseLSN(fields[1])
		}
	}
	return 0, err
}

func (r *replication) encoding() pg.Encoding {
	return pg.EncodingNamed(r.conn.ParameterStatus("server_encoding"))
}

func (r *replication) start(ctx context.Context) error {
	if !r.encoding().IsUTF8() {
		// This turns the server's conversion off. See encoding.go.
		if err := r.conn.Exec(ctx, "SET client_encoding = 'SQL_ASCII'").Close(); err != nil {
			return err
		}
	}
	return pglogrepl.StartReplication(ctx, r.conn, r.shard.Slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names " + pg.Literal(r.shard.Schema.Name)},
	})
}

// receive gives the next replication message, which is valid until the next call.
func (r *replication) receive() ([]byte, error) {
	for {
		message, err := r.conn.Frontend().Receive()
		if err != nil {
			return nil, fmt.Errorf("read the WAL: %w", err)
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			if len(message.Data) > 0 {
				return message.Data, nil
			}
		case *pgproto3.ErrorResponse:
			message.Message = strings.ToValidUTF8(message.Message, "?")
			if message.Code == undefinedObject {
				return nil, fmt.Errorf("%w: %s", errUnpublished, message.Message)
			}
			return nil, pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return nil, fmt.Errorf("the server ended the stream: %w", io.EOF)
		}
	}
}

func (r *replication) acknowledged() schema.LSN { return schema.LSN(r.position.Load()) }

// acknowledge lets the server forget the WAL before lsn.
func (r *replication) acknowledge(lsn schema.LSN) error {
	r.sending.Lock()
	defer r.sending.Unlock()
	r.position.Store(uint64(max(lsn, r.acknowledged())))
	now := time.Now()
	r.sent.Store(&now)
	// All three positions are set, because pglogrepl would fill in the others from the write position. Requesting a
	// reply makes a live server send something every second, so that a read timeout means a dead connection.
	at := pglogrepl.LSN(r.acknowledged())
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), r.conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: at, WALFlushPosition: at, WALApplyPosition: at, ReplyRequested: true,
	})
}

// keepAlive repeats the last acknowledgement whenever the heartbeat has sent none for a while. It has its own
// goroutine, so that the server does not time out while the heartbeat waits.
func (r *replication) keepAlive(ctx context.Context) error {
	for {
		if err := retry.Sleep(ctx, retry.UntilNext(statusInterval)); err != nil {
			return err
		}
		if sent := r.sent.Load(); sent != nil && time.Since(*sent) < statusInterval {
			continue
		}
		if err := r.acknowledge(0); err != nil {
			return err
		}
	}
}

// close gives the server a moment to read the last acknowledgement and release the slot.
func (r *replication) close() {
	socket := r.socket.Conn
	defer socket.Close()
	r.conn.Frontend().Send(&pgproto3.Terminate{})
	if socket.SetDeadline(time.Now().Add(250*time.Millisecond)) == nil && r.conn.Frontend().Flush() == nil {
		_, _ = io.Copy(io.Discard, socket)
	}
}
