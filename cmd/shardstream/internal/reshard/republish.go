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

// republish has the new owner of each switched unit publish the unit's rows again, and tells whether all units are
// settled (see source.UnitOwnership).
//
// Targets store each row with the shard that it came from, and a backfill's sweep removes that shard's older rows. So
// until the moved rows are stored under their new owner, a backfill of the old owner would sweep them away, and it is
// deferred.
//
// A shard cannot give keys back while it publishes them. So this is put off until the move is ending or a backfill is
// waiting for it, which in the usual case keeps a rollback immediate.
func (c *coordinator) republish(ctx context.Context, ending bool) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	// Ownership is read before the queues, so that a unit which is seen as settled has its backfills in the queue.
	if c.ownerships, err = control.AskShards(ctx, c.shards); err != nil {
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
	err = c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		var gained, lost []placement.Unit
		for unit, ownership := range c.ownerships[shard.Name].Units {
			peer := otherEnd(unit, shard.Name)
			switch theirs := c.ownerships[peer].Units[unit]; {
			case ownership.Settled:
				continue
			case ownership.Owned && needed:
				gained = append(gained, unit)
			case !ownership.Owned && theirs.Epoch == ownership.Epoch && theirs.Settled && !publishing[peer]:
				lost = append(lost, unit)
				continue
			}
			settled = false
		}
		return c.markSettled(ctx, shard, gained, lost)
	})
	return settled && err == nil, err
}

// markSettled settles the units that a shard has gained or lost. For those gained, it queues the backfills in the same
// transaction. Otherwise it wakes capture, which may now run deferred backfills.
func (c *coordinator) markSettled(ctx context.Context, shard *source.Shard, gained, lost []placement.Unit) error {
	if len(gained)+len(lost) == 0 {
		return nil
	}
	return c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
		if err := shard.MarkSettled(ctx, tx, slices.Concat(gained, lost)); err != nil {
			return err
		}
		if len(gained) == 0 {
			return shard.In(tx).Wake(ctx)
		}
		// Another tool may have filled a tenant's schema under the skip signal.
		schemas := c.tables[shard.Name].where(func(shape *source.Shape) bool {
			unit, moving := c.placement.Unit(shape.Tenant())
			return shape.Tenant() != "" && moving && slices.Contains(gained, unit) && whyNotPublished(shape) == ""
		})
		err := requestBackfills(ctx, tx, shard, slices.Compact(namesOf(schemas)), schema.Scope{Keys: c.keys})
		if err != nil {
			return err
		}
		return requestBackfills(ctx, tx, shard, c.tablesToRepublish(shard), schema.Scope{Keys: c.keys, Moving: true})
	})
}

// tablesToRepublish lists the shard's tables whose rows may have changed owner. It includes a paused table that was
// copied, so the move waits for that to resume.
func (c *coordinator) tablesToRepublish(shard *source.Shard) []string {
	return namesOf(c.tables[shard.Name].where(func(shape *source.Shape) bool {
		return isSharded(shape) && (whyNotPublished(shape) == "" || c.wasCopied(shard.Name, shape))
	}))
}

// sweepFormerOwners queues full backfills on the old owners of unsettled units, which run once those are settled. If
// the new owner deleted a moved row during a gap, targets still have it under the old owner, and only that shard's
// sweep removes it.
func (c *coordinator) sweepFormerOwners(ctx context.Context) error {
	return c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		for _, ownership := range c.ownerships[shard.Name].Units {
			if !ownership.Owned && !ownership.Settled {
				return c.backfill(ctx, shard, c.tablesToRepublish(shard), schema.Scope{})
			}
		}
		return nil
	})
}
