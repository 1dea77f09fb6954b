package reshard

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// settle brings the rows that have changed hands under their owner's name in every target, so that no sweep
// from the old owner can remove them. The owner publishes them again, and until then the old owner's backfills wait.
//
// Since a shard cannot hand keys back while it publishes them, this is left until the move ends or a backfill
// is waiting. A rollback is then immediate in the usual case.
func (c *coordinator) settle(ctx context.Context, ending bool) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// The tenures come first: one that is settled has its backfills in the queue by the time that is read.
	if c.tenures, err = control.AskShards(ctx, c.shards); err != nil {
		return false, err
	}
	needed, publishing := ending, map[string]bool{}
	for name, shard := range c.shards {
		open, err := shard.OpenBackfills(ctx)
		if err != nil {
			return false, err
		}
		needed = needed || slices.ContainsFunc(open, func(b source.Backfill) bool { return b.Deferred && !b.Moving })
		publishing[name] = slices.ContainsFunc(open, func(b source.Backfill) bool { return b.Moving && b.Target == "" })
	}
	settled = true
	err = c.eachShard(func(shard *source.Shard) error {
		var taken, given []placement.Unit
		for unit, tenure := range c.tenures[shard.Name].Units {
			peer := otherEnd(unit, shard.Name)
			switch theirs := c.tenures[peer].Units[unit]; {
			case tenure.Settled:
				continue
			case tenure.Owned && needed:
				taken = append(taken, unit)
			case !tenure.Owned && theirs.Epoch == tenure.Epoch && theirs.Settled && !publishing[peer]:
				given = append(given, unit)
				continue
			}
			settled = false
		}
		return c.markSettled(ctx, shard, taken, given)
	})
	return settled && err == nil, err
}

func (c *coordinator) markSettled(ctx context.Context, shard *source.Shard, taken, given []placement.Unit) error {
	if len(taken)+len(given) == 0 {
		return nil
	}
	return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		var statements pgx.Batch
		for _, unit := range slices.Concat(taken, given) {
			statements.Queue(shard.Schema.SQL(`UPDATE {schema}.units SET settled = true WHERE (source, destination, bucket) = ($1, $2, $3)`),
				unit.From, unit.To, unit.Bucket)
		}
		if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
			return err
		}
		if len(taken) == 0 {
			return shard.Send(ctx, tx, source.Signal{Wake: true})
		}
		// Another tool may have filled a tenant's schema under the skip signal.
		schemas := c.tables[shard.Name].where(func(shape *source.Shape) bool {
			unit, moving := c.placement.Unit(shape.Tenant())
			return shape.Tenant() != "" && moving && slices.Contains(taken, unit) && trouble(shape) == ""
		})
		err := requestBackfills(ctx, tx, shard, slices.Compact(namesOf(schemas)), schema.Scope{Keys: c.keys})
		if err != nil {
			return err
		}
		return requestBackfills(ctx, tx, shard, c.republished(shard), schema.Scope{Keys: c.keys, Moving: true})
	})
}

// republished lists the shard's tables whose rows may have changed hands. A paused one that was copied is waited for.
func (c *coordinator) republished(shard *source.Shard) []string {
	return namesOf(c.tables[shard.Name].where(func(shape *source.Shape) bool {
		return isSharded(shape) && (trouble(shape) == "" || c.wasCopied(shard.Name, shape))
	}))
}

// sweepFormerOwners has the old owners of unsettled units publish all their rows, once those are settled.
// After a gap on the new owner, that is the only sweep that reaches rows which were deleted in the gap.
func (c *coordinator) sweepFormerOwners(ctx context.Context) error {
	return c.eachShard(func(shard *source.Shard) error {
		for _, tenure := range c.tenures[shard.Name].Units {
			if !tenure.Owned && !tenure.Settled {
				return c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
					return requestBackfills(ctx, tx, shard, c.republished(shard), schema.Scope{})
				})
			}
		}
		return nil
	})
}
