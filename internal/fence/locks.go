package fence

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// writersPoll is the longest pause in AwaitOlderWriters. A transaction that ends sooner is not worth reporting.
const writersPoll = 50 * time.Millisecond

func lockClass(shard *source.Shard) string { return "hashtext(" + literal(shard.Schema.Name) + ")" }

func lockKey(unit placement.Unit) string { return "hashtext(" + literal(unit.String()) + ")" }

// LockSQL returns the statement that waits for the transactions which have written to a unit, and then blocks the
// unit's writers until its own transaction ends.
func LockSQL(shard *source.Shard, unit placement.Unit) string {
	return fmt.Sprintf("SELECT pg_advisory_xact_lock(%s, %s)", lockClass(shard), lockKey(unit))
}

// HoldersSQL returns a query for the names of the transactions that LockSQL would wait for.
func HoldersSQL(shard *source.Shard, unit placement.Unit) string {
	return fmt.Sprintf(`%s AND locktype = 'advisory' AND classid = %s::oid AND objid = %s::oid AND objsubid = 2`,
		lockersSQL, lockClass(shard), lockKey(unit))
}

const lockersSQL = `
	SELECT DISTINCT concat(coalesce('process ' || pid, 'a prepared transaction'), ' (', virtualtransaction, ')')
	FROM pg_locks WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// ExcludeJobsSQL returns a query that is false while a transaction that has called hold_cutovers is open. Otherwise it
// makes later callers wait until its own transaction ends.
func ExcludeJobsSQL(shard *source.Shard) string {
	return fmt.Sprintf("SELECT pg_try_advisory_xact_lock(%s, 0)", lockClass(shard))
}

// AwaitOlderWriters waits for the open transactions that have written to the tables, since they may still be running
// the fence's earlier functions, or none. Any other transaction will notice the new ones when it locks a table.
// It calls waiting with the name of a transaction that it is waiting for.
func AwaitOlderWriters(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape, waiting func(transaction string),
) error {
	leaves := source.LeafOIDs(shapes...)
	const writersSQL = lockersSQL + ` AND mode = 'RowExclusiveLock' AND relation = ANY ($1)`
	// A transaction changes its name when it is prepared, and the second round finds it under the new one.
	for range 2 {
		older, err := pg.Column[string](ctx, shard, writersSQL, leaves)
		if err != nil {
			return err
		}
		started := time.Now()
		err = retry.Poll(ctx, writersPoll, func() (bool, error) {
			open, err := pg.Column[string](ctx, shard, writersSQL, leaves)
			older = slices.DeleteFunc(older, func(name string) bool { return !slices.Contains(open, name) })
			if len(older) > 0 && time.Since(started) >= writersPoll {
				waiting(older[0])
			}
			return len(older) == 0, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
