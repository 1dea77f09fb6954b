package control

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// LockViews waits until nobody else is creating or dropping the targets' views, and keeps them out until unlock.
func (db *DB) LockViews(ctx context.Context) (unlock func(), err error) {
	// The lock has its own connection, so that waiters cannot use up the pool that the holder needs.
	conn, err := pgx.ConnectConfig(ctx, db.Pool.Config().ConnConfig)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = conn.Close(ctx) } // the socket is closed in any case, and the lock goes with it
	_, err = conn.Exec(ctx, `SELECT pg_advisory_lock(hashtextextended($1, 0))`, db.Schema.Name+".views")
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
