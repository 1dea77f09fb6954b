package store

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
)

// A store that is restored from a disk copy, or fails over, can lose claims and keep every marker. It is then served by
// another run of a Postgres server. When that run began says too little, since a standby or a clone runs long before it
// takes over. So the index's writer notes in the store when it first found the present run in use.

const (
	noteRunInterval = 5 * time.Second
	// runSQL differs after any restart, crash recovery or promotion.
	runSQL = `concat(extract(epoch FROM pg_postmaster_start_time()), ' ', pg_last_wal_replay_lsn())`
)

// Maintain implements managed.Target. It writes only if the server's run is new.
func (s *Store) Maintain(ctx context.Context) (again time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, noteRunInterval)
	defer cancel()
	if _, noted, err := s.UnbrokenSince(ctx); noted || err != nil {
		return noteRunInterval, nil // the consumer reports a store that cannot be read
	}
	return noteRunInterval, pg.IgnoreMissing(pg.Exec(ctx, s.db, s.schema.SQL(`
		SELECT pg_advisory_xact_lock(hashtextextended('{schema}.server_run', 0));
		CREATE TABLE IF NOT EXISTS {schema}.server_run (run text PRIMARY KEY, since timestamptz NOT NULL);
		DELETE FROM {schema}.server_run WHERE run <> `+runSQL+`;
		INSERT INTO {schema}.server_run VALUES (`+runSQL+`, clock_timestamp()) ON CONFLICT DO NOTHING`)))
}

// UnbrokenSince is a time, on this process's clock, since which the store cannot have lost commits unseen.
// Until Maintain has run on the present server, it is not known, and is the present.
func (s *Store) UnbrokenSince(ctx context.Context) (since time.Time, known bool, err error) {
	age, err := pg.Value[time.Duration](ctx, s.schema.On(s.db),
		`SELECT now() - since FROM {schema}.server_run WHERE run = `+runSQL)
	return time.Now().Add(-age), err == nil, pg.IgnoreMissing(pg.IgnoreNoRows(err))
}
