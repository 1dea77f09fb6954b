package gsi

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// pingInterval is how soon a listener notices that its connection has gone silent.
const pingInterval = 10 * time.Second

// listener wakes requests when a store has applied progress that a caller awaits. It connects on first use.
type listener struct {
	start func()
	stop  context.CancelFunc

	mu   sync.Mutex
	next *wake
}

// wake is one notification. What it announces was committed before at.
type wake struct {
	done chan struct{}
	at   time.Time
}

func newListener(cfg *pgx.ConnConfig, channel string) *listener {
	ctx, stop := context.WithCancel(context.Background())
	l := &listener{stop: stop, next: &wake{done: make(chan struct{})}}
	l.start = sync.OnceFunc(func() {
		// Requests go on by polling, and report a store that is down.
		go retry.Supervise(ctx, func() error { return l.listen(ctx, cfg, channel) }, func(error) {})
	})
	return l
}

// upcoming must be taken before the state that it is to follow is read.
func (l *listener) upcoming() *wake {
	l.start()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

func (l *listener) broadcast() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.at = time.Now()
	close(l.next.done)
	l.next = &wake{done: make(chan struct{})}
}

func (l *listener) listen(ctx context.Context, cfg *pgx.ConnConfig, channel string) error {
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for err == nil {
		// Saying it again is the ping.
		limited, cancel := context.WithTimeout(ctx, DefaultTimeout)
		_, err = conn.Exec(limited, "LISTEN "+pg.Ident(channel))
		cancel()
		if err == nil {
			err = l.relay(ctx, conn)
		}
	}
	return err
}

// relay starts with a wake of its own, for what came before the connection.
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
