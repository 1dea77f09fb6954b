package control

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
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

// Migrate upgrades a control database that an earlier release set up, so that an upgrade needs no setup. It does not
// create the schema, which teardown may just have dropped. It holds the lock that setup holds.
func (db *DB) Migrate(ctx context.Context) error {
	unlock, err := db.LockViews(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := pg.Exec(ctx, db.Schema.On(db.Pool), `SELECT FROM {schema}.format`); err != nil {
		return pg.NotSetUp(err)
	}
	pending, err := db.Schema.Pending(ctx, db.Pool)
	if pending == "" {
		return err
	}
	return pg.Exec(ctx, db.Pool, pending)
}
