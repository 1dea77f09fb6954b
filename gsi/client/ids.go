package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
)

// IDsSchema is the one table that IDs needs. Add it to a database that every process can reach.
const IDsSchema = `CREATE TABLE IF NOT EXISTS shardstream_ids ` +
	`(worker smallint PRIMARY KEY, reserved_until bigint NOT NULL)`

// An id is 41 bits of milliseconds since 2025-01-01 UTC, 10 of worker and 12 of sequence.
const (
	idEpochMillis = 1_735_689_600_000
	timeBits      = 41
	workerBits    = 10
	sequenceBits  = 12

	// MaxWorker is the highest worker id.
	MaxWorker = 1<<workerBits - 1
	// spanMillis is how much time one query reserves.
	spanMillis = 1000
)

// IDs makes Snowflake ids that never repeat. It is safe for concurrent use.
//
// It uses only milliseconds that it has reserved for its worker, by raising a counter in Postgres.
// So neither a clock that goes back nor another process with the same worker can lead to the same id.
// Both only make ids run ahead of the clock.
type IDs struct {
	db     Querier
	worker int64
	// turn is a lock that a context can give up on.
	turn *semaphore.Weighted

	// last is the latest id given, and end the first that is not reserved. Both are without the worker's bits.
	last, end int64
	// clock is the database's, in milliseconds, as of synced.
	clock  int64
	synced time.Time
}

// NewIDs takes a pool, not a transaction: a reservation must commit by itself.
func NewIDs(db Querier, worker int) (*IDs, error) {
	if worker < 0 || worker > MaxWorker {
		return nil, fmt.Errorf("a worker id is from 0 to %d", MaxWorker)
	}
	return &IDs{db: db, worker: int64(worker), turn: semaphore.NewWeighted(1)}, nil
}

// Next gives an id above all that this IDs has given. It asks the database about once a second.
func (g *IDs) Next(ctx context.Context) (int64, error) {
	if err := g.turn.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer g.turn.Release(1)
	// Before the first reservation, this is above end.
	next := max(g.last+1, (g.clock+time.Since(g.synced).Milliseconds())<<sequenceBits)
	if next >= g.end {
		if err := g.reserve(ctx); err != nil {
			return 0, err
		}
		next = g.end - spanMillis<<sequenceBits
	}
	g.last = next
	return next>>sequenceBits<<(workerBits+sequenceBits) | g.worker<<sequenceBits | next&(1<<sequenceBits-1), nil
}

func (g *IDs) reserve(ctx context.Context) error {
	var until, clock int64
	// The commit must outlast a crash, whatever the session's default.
	err := g.db.QueryRow(ctx, `
		WITH clock AS (
			SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint - $2 AS now,
			       set_config('synchronous_commit',
			                  replace(current_setting('synchronous_commit'), 'off', 'on'), true))
		INSERT INTO shardstream_ids AS ids SELECT $1, greatest(now, $4) + $3 FROM clock
		ON CONFLICT (worker) DO UPDATE SET reserved_until = greatest(ids.reserved_until + $3, excluded.reserved_until)
		RETURNING reserved_until, (SELECT now FROM clock)`,
		g.worker, idEpochMillis, spanMillis, g.end>>sequenceBits).Scan(&until, &clock)
	if err != nil {
		return fmt.Errorf("reserve ids: %w", err)
	}
	if until > 1<<timeBits {
		return errors.New("reserve ids: the time no longer fits in 41 bits; check the database's clock")
	}
	g.end, g.clock, g.synced = until<<sequenceBits, clock, time.Now()
	return nil
}
