package capture

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// The stream counts as behind when the server sends a transaction more than behindAfter after its commit.
const behindAfter = 50 * time.Millisecond

// stream turns the WAL into records. Everything that a session publishes, backfills included, goes through the stream's
// goroutine. That gives all records one order, which is the WAL's.
type stream struct {
	*session
	publisher
	relations map[uint32]*relation
	gaps      openGaps
	gate      progressGate
	// heldProgress waits for incomplete rows, in the order of the WAL.
	heldProgress []*pendingProgress
	// types remembers each type that a relation has had. See typeOf.
	types map[sentType]schema.Type

	// These describe the transaction that is being streamed. skipping is set after its skip signal.
	open      bool
	xid       uint32
	committed time.Time
	origin    schema.Origin
	skipping  bool

	message       rowMessage
	before, after schema.Tuple
	scratch       []byte
	// omitted has the places of the values that after lacks. lossyKey is set if a key in the message is lossy text.
	omitted  []int
	lossyKey bool
	// lastBeat is the highest heartbeat that has been streamed.
	lastBeat  int64
	uncounted int
	counter   prometheus.Counter
}

func newStream(s *session) *stream {
	return &stream{
		session: s,
		publisher: publisher{
			out: s.producer, source: s.Shard.Name, position: schema.Position{Era: s.history.Era},
			partitionOf: broker.Partitioner(s.producer.partitions), encoding: []byte(s.shardEncoding),
			ends: make([]schema.Position, s.producer.partitions),
		},
		relations: map[uint32]*relation{}, gaps: openGaps{}, types: map[sentType]schema.Type{},
		gate:     progressGate{held: make(chan *pendingProgress, 1)},
		lastBeat: s.history.Beat, counter: changesRead.WithLabelValues(s.Shard.Name),
	}
}

func (s *stream) run(ctx context.Context) error {
	defer s.wal.socket.startBatching(ctx, s.idle)()
	// Every session publishes the era record, since the session that started the era may have ended before it could.
	if err := s.control(schema.Control{Era: &s.history.Start}); err != nil {
		return err
	}
	for {
		data, err := s.wal.receive()
		if err != nil {
			return err
		}
		const dataHeader, keepaliveBytes = 25, 18
		switch {
		case data[0] == pglogrepl.XLogDataByteID && len(data) > dataHeader:
			err = s.handle(ctx, data[dataHeader:])
			socket := s.wal.socket
			socket.sent = postgresTime(data[17:])
			socket.behind = socket.sent.Sub(s.committed) > behindAfter
		case data[0] == pglogrepl.PrimaryKeepaliveMessageByteID && len(data) == keepaliveBytes && !s.open:
			// The WAL before this LSN has nothing more for us. Advancing the slot past it keeps writes to other tables
			// from piling up in the server's WAL.
			err = s.reach(ctx, schema.LSN(binary.BigEndian.Uint64(data[1:])))
		}
		if err != nil {
			return err
		}
	}
}

// idle runs before each read from the network. It sends the records so far, unless the stream is keeping up and is in
// the middle of a transaction, whose remaining changes are about to arrive.
func (s *stream) idle() {
	s.counter.Add(float64(s.uncounted))
	s.uncounted = 0
	s.catchingUp.Store(s.wal.socket.behind)
	if !s.open || s.wal.socket.behind {
		s.producer.flush()
	}
}

func (s *stream) handle(ctx context.Context, data []byte) error {
	const beginBytes, commitBytes = 21, 26
	switch kind := pglogrepl.MessageType(data[0]); kind {
	case pglogrepl.MessageTypeBegin:
		if len(data) != beginBytes {
			return errProtocol
		}
		return s.begin(ctx, schema.LSN(binary.BigEndian.Uint64(data[1:])), postgresTime(data[9:]),
			binary.BigEndian.Uint32(data[17:]))
	case pglogrepl.MessageTypeCommit:
		if len(data) != commitBytes {
			return errProtocol
		}
		s.open = false
		return s.reach(ctx, schema.LSN(binary.BigEndian.Uint64(data[10:])))
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		s.nextMessage()
		if err := s.message.parse(data[1:]); err != nil {
			return err
		}
		return s.row(ctx, kind)
	case pglogrepl.MessageTypeTruncate:
		s.nextMessage()
		var message pglogrepl.TruncateMessage
		if err := message.Decode(data[1:]); err != nil {
			return err
		}
		return s.truncate(ctx, message.RelationIDs)
	case pglogrepl.MessageTypeRelation:
		var message pglogrepl.RelationMessage
		if err := message.Decode(data[1:]); err != nil {
			return err
		}
		if err := s.decodeNames(ctx, &message); err != nil {
			return err
		}
		// describe can wait for a synchronous standby, which must not delay earlier transactions.
		s.producer.flush()
		return s.describe(ctx, &message)
	default:
	}
	return nil
}

func (s *stream) begin(ctx context.Context, commit schema.LSN, at time.Time, xid uint32) error {
	s.commit, s.commitHeader = schema.Commit{LSN: commit, Millis: at.UnixMilli()}, s.commitHeader[:0]
	if err := s.expect(ctx, s.commit); err != nil {
		return err
	}
	s.historian.begin(s.commit)
	s.open, s.xid, s.committed, s.skipping = true, xid, at, false
	s.position.Commit, s.position.Ordinal = commit, 0
	s.origin.Set(s.Shard.Name, xid, commit, at)
	s.invisible.add(xid, commit)
	return nil
}

// nextMessage advances the position. It counts every change, captured or not, so that a replay under another
// configuration gives each record the same position.
func (s *stream) nextMessage() {
	s.position.Ordinal++
	s.position.Part = 0
}
