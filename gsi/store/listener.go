package store

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// pingInterval is how soon a listener notices that its connection has gone silent.
const pingInterval = 10 * time.Second

// listener receives the NOTIFY that Apply sends for a batch which some request awaits. It connects on first use.
type listener struct {
	start func()
	stop  context.CancelFunc
	next  atomic.Pointer[Notification]
}

// Notification tells requests that the store has applied an awaited batch, or may have.
type Notification struct {
	// Done is closed when it arrives. At is set by then, to a time after the batch's commit.
	Done chan struct{}
	At   time.Time
}

func newListener(cfg *pgx.ConnConfig, channel string) *listener {
	ctx, stop := context.WithCancel(context.Background())
	l := &listener{stop: stop}
	l.next.Store(&Notification{Done: make(chan struct{})})
	l.start = sync.OnceFunc(func() {
		// Failures are not logged here. Requests go on by polling, and report a store that is down.
		go retry.Supervise(ctx, func() error { return l.listen(ctx, cfg, channel) }, func(error) {})
	})
	return l
}

// NextNotification must be called before the caller reads the checkpoints, or it could miss a batch between the two.
func (s *Store) NextNotification() *Notification {
	s.listener.start()
	return s.listener.next.Load()
}

func (l *listener) broadcast() {
	arrived := l.next.Swap(&Notification{Done: make(chan struct{})})
	arrived.At = time.Now()
	close(arrived.Done)
}

func (l *listener) listen(ctx context.Context, cfg *pgx.ConnConfig, channel string) error {
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for err == nil {
		// Repeating LISTEN does no harm, and serves as the ping.
		limited, cancel := context.WithTimeout(ctx, traffic.DefaultTimeout)
		_, err = conn.Exec(limited, "LISTEN "+pg.Ident(channel))
		cancel()
		if err == nil {
			err = l.relay(ctx, conn)
		}
	}
	return err
}

// relay passes notifications on until the next ping is due.
// It starts with one of its own, for any batch that committed while there was no connection.
func (l *listener) relay(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, pingInterval)
	defer cancel()
	for {
		l.broadcast()
		if _, err := conn.WaitForNotification(ctx); pgconn.Timeout(err) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
