package reshard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	// leaseTimeout is how long a frozen or cut-off coordinator keeps the lease. A killed one loses it at once.
	leaseTimeout = 5 * time.Second
	standbyPoll  = 500 * time.Millisecond
	leaseKeySQL  = `hashtext($1), 1`
)

var errLeaseLost = errors.New("lost the connection that made this process the coordinator")

// lease is the session lock that makes a process the coordinator. All that the coordinator writes to the
// control database goes through the same connection, so none of it can land after another has taken over.
type lease struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

// acquireLease waits until this process is the coordinator.
func (r *Resharder) acquireLease(ctx context.Context) (*lease, error) {
	timeout := fmt.Sprint(leaseTimeout.Milliseconds())
	settings, err := pg.Config(r.Config.Control.URL, map[string]string{
		"idle_session_timeout": timeout, "idle_in_transaction_session_timeout": timeout,
	})
	if err != nil {
		return nil, err
	}
	l := &lease{}
	if l.conn, err = pgx.ConnectConfig(ctx, settings.ConnConfig); err != nil {
		return nil, fmt.Errorf("control database: %w", err)
	}
	err = retry.Poll(ctx, standbyPoll, func() (bool, error) {
		return leaseValue[bool](l, `SELECT pg_try_advisory_lock(`+leaseKeySQL+`)`, r.Control.Schema.Name)
	})
	if err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

// use runs queries on the lease's connection. It takes no context from the caller, because cancelling a query would
// close the connection and so lose the lease.
func (l *lease) use(do func(context.Context, pg.Querier) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), leaseTimeout)
	defer cancel()
	err := do(ctx, l.conn)
	if l.conn.IsClosed() {
		return errors.Join(errLeaseLost, err)
	}
	return err
}

func (l *lease) exec(sql string, args ...any) error {
	return l.use(func(ctx context.Context, db pg.Querier) error { return pg.Exec(ctx, db, sql, args...) })
}

// leaseValue is pg.Value on the lease's connection.
func leaseValue[T any](l *lease, sql string, args ...any) (value T, err error) {
	err = l.use(func(ctx context.Context, db pg.Querier) error { return db.QueryRow(ctx, sql, args...).Scan(&value) })
	return value, err
}

// release closes the connection. The lock ends with it, even if closing fails.
func (l *lease) release() {
	_ = l.use(func(ctx context.Context, _ pg.Querier) error { return l.conn.Close(ctx) })
}

// coordinated tells whether any process holds the lease.
func (r *Resharder) coordinated(ctx context.Context) (bool, error) {
	return pg.Value[bool](ctx, r.Control.Pool, `
		SELECT EXISTS (
			SELECT FROM pg_locks
			WHERE locktype = 'advisory' AND granted AND (classid::int, objid::int) = (`+leaseKeySQL+`)
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, r.Control.Schema.Name)
}
