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
	// leaseLife is how long a frozen or cut-off coordinator keeps its place. A killed one loses it at once.
	leaseLife   = 5 * time.Second
	standbyPoll = 500 * time.Millisecond
	leaseKeySQL = `hashtext($1), 1`
)

var errLeaseLost = errors.New("lost the connection that made this process the coordinator")

// lease is the session lock that makes a process the coordinator. All that the coordinator writes to the
// control database goes through the same connection, so none of it can land after another has taken over.
type lease struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

func (r *Resharder) acquireLease(ctx context.Context) (*lease, error) {
	settings, err := pg.Config(r.Config.Control.URL, map[string]string{
		"idle_session_timeout": fmt.Sprint(leaseLife.Milliseconds()), "idle_in_transaction_session_timeout": fmt.Sprint(leaseLife.Milliseconds()),
	})
	if err != nil {
		return nil, err
	}
	l := &lease{}
	if l.conn, err = pgx.ConnectConfig(ctx, settings.ConnConfig); err != nil {
		return nil, fmt.Errorf("control database: %w", err)
	}
	for {
		var granted bool
		err := l.use(func(ctx context.Context, db pg.Querier) error {
			return db.QueryRow(ctx, `SELECT pg_try_advisory_lock(`+leaseKeySQL+`)`, r.Control.Schema.Name).Scan(&granted)
		})
		if granted {
			return l, nil
		}
		if err == nil {
			err = retry.Sleep(ctx, standbyPoll)
		}
		if err != nil {
			l.release()
			return nil, err
		}
	}
}

// use has a context of its own, because a cancelled query would close the connection.
func (l *lease) use(do func(context.Context, pg.Querier) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), leaseLife)
	defer cancel()
	err := do(ctx, l.conn)
	if l.conn.IsClosed() {
		return errors.Join(errLeaseLost, err)
	}
	return err
}

func (l *lease) exec(sql string, args ...any) error {
	return l.use(func(ctx context.Context, db pg.Querier) error {
		_, err := db.Exec(ctx, sql, args...)
		return err
	})
}

func (l *lease) release() {
	_ = l.use(func(ctx context.Context, _ pg.Querier) error { return l.conn.Close(ctx) }) // the lock ends with the connection
}

// coordinated tells whether any process holds the lease.
func (r *Resharder) coordinated(ctx context.Context) (held bool, err error) {
	err = r.Control.Pool.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND (classid::int, objid::int) = (`+leaseKeySQL+`)
		               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, r.Control.Schema.Name).Scan(&held)
	return held, err
}
