package control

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

// Job is work that one process of a pipeline does at a time. Its number is part of a lock's key, so it never changes.
type Job int

// The jobs are to coordinate moves, and to audit the targets.
const (
	Coordinating Job = 1
	Auditing     Job = 2
)

const (
	// LeaseTimeout is how long a frozen or cut-off process keeps a lease. A killed one loses it at once.
	LeaseTimeout = 5 * time.Second
	standbyPoll  = 500 * time.Millisecond
	leaseKeySQL  = `hashtext($1), $2::int`
)

// ErrLeaseLost means that another process may have taken over the job.
var ErrLeaseLost = errors.New("lost the connection that held this process's lock in the control database")

// Lease is the session lock that gives a process a job. All that the job writes to the control database goes through
// the same connection, so none of it can land after another has taken over. It lapses if unused for LeaseTimeout.
type Lease struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

// connectLease opens a lease's connection, which has no lock yet.
func (db *DB) connectLease(ctx context.Context) (*Lease, error) {
	timeout := fmt.Sprint(LeaseTimeout.Milliseconds())
	settings, err := pg.Config(db.Pool.Config().ConnString(), map[string]string{
		"idle_session_timeout": timeout, "idle_in_transaction_session_timeout": timeout,
	})
	if err != nil {
		return nil, err
	}
	l := &Lease{}
	if l.conn, err = pgx.ConnectConfig(ctx, settings.ConnConfig); err != nil {
		return nil, fmt.Errorf("control database: %w", err)
	}
	return l, nil
}

// AcquireLease waits until this process has the job.
func (db *DB) AcquireLease(ctx context.Context, job Job) (*Lease, error) {
	l, err := db.connectLease(ctx)
	if err != nil {
		return nil, err
	}
	err = retry.Poll(ctx, standbyPoll, func() (bool, error) {
		return LeaseValue[bool](l, `SELECT pg_try_advisory_lock(`+leaseKeySQL+`)`, db.Schema.Name, job)
	})
	if err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

// Use runs queries on the lease's connection. It takes no context from the caller, because cancelling a query would
// close the connection and so lose the lease.
func (l *Lease) Use(do func(context.Context, pg.Querier) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), LeaseTimeout)
	defer cancel()
	err := do(ctx, l.conn)
	if l.conn.IsClosed() {
		return errors.Join(ErrLeaseLost, err)
	}
	return err
}

// Exec runs a statement on the lease's connection.
func (l *Lease) Exec(sql string, args ...any) error {
	return l.Use(func(ctx context.Context, db pg.Querier) error { return pg.Exec(ctx, db, sql, args...) })
}

// LeaseValue is pg.Value on the lease's connection.
func LeaseValue[T any](l *Lease, sql string, args ...any) (value T, err error) {
	err = l.Use(func(ctx context.Context, db pg.Querier) error { return db.QueryRow(ctx, sql, args...).Scan(&value) })
	return value, err
}

// Release closes the connection. The lock ends with it, even if closing fails.
func (l *Lease) Release() {
	_ = l.Use(func(ctx context.Context, _ pg.Querier) error { return l.conn.Close(ctx) })
}

// Leased tells whether any process has the job.
func (db *DB) Leased(ctx context.Context, job Job) (bool, error) {
	return pg.Value[bool](ctx, db.Pool, `
		SELECT EXISTS (
			SELECT FROM pg_locks
			WHERE locktype = 'advisory' AND granted AND (classid::int, objid::int) = (`+leaseKeySQL+`)
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, db.Schema.Name, job)
}
