package reshard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// fenceInterval is how often a shard's fence is checked.
const fenceInterval = 2 * time.Second

// createTriggers fences those of the tables that can be, and are not yet.
func (c *coordinator) createTriggers(ctx context.Context, shard *source.Shard, shapes []*source.Shape) error {
	statements, err := fence.MissingTriggersSQL(ctx, shard, shapes)
	for i := 0; err == nil && i < len(statements); i++ {
		err = c.exec(ctx, shard, statements[i])
	}
	if pg.Is(err, pg.LockNotAvailable) {
		return waiting("waiting for a moment without open writes to create the fence's triggers")
	}
	return err
}

// raiseFence returns once every write to the shard's sharded tables goes through the fence.
func (c *coordinator) raiseFence(ctx context.Context, shard *source.Shard) error {
	// The backfills are queued before the hole is closed, in case of a crash, and again after its last write.
	unguarded, err := c.findHoles(ctx, shard)
	if err != nil {
		return err
	}
	if err := c.createTriggers(ctx, shard, c.tables[shard.Name].all()); err != nil {
		return err
	}
	// The keeper gives require_owner the type of the tables' shard key.
	if err := c.fences.Keep(ctx, shard); err != nil {
		return err
	}
	err = fence.AwaitOlderWriters(ctx, shard, c.tables[shard.Name].where(fence.CanCover), func(transaction string) {
		c.showWaiting("waiting for a transaction on %s that is older than the move: %s", shard.Name, transaction)
	})
	if err != nil {
		return err
	}
	return c.backfillEverywhere(ctx, unguarded)
}

// findHoles returns the copied tables whose fence on a shard has been dropped or disabled, and queues their backfills.
// Changes to the shard's copies may have been published meanwhile, and targets took them for the owner's.
func (c *coordinator) findHoles(ctx context.Context, shard *source.Shard) (tables []string, err error) {
	unguarded, err := fence.Unguarded(ctx, shard, c.copiedRelations(shard.Name))
	if err != nil {
		return nil, err
	}
	tables = slices.Compact(namesOf(unguarded))
	return tables, c.backfillEverywhere(ctx, tables)
}

// backfillEverywhere has each shard of the move publish the tables again.
func (c *coordinator) backfillEverywhere(ctx context.Context, tables []string) error {
	if len(tables) == 0 {
		return nil
	}
	return c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		return c.backfill(ctx, shard, tables, schema.Scope{})
	})
}

// keepFenced mends a shard's fence, and extends it to new placements and tables.
func (r *Resharder) keepFenced(ctx context.Context, shard *source.Shard) error {
	for ctx.Err() == nil {
		if err := r.fences.Keep(ctx, shard); err != nil && ctx.Err() == nil {
			return fmt.Errorf("keep shard %s fenced: %w", shard.Name, err)
		}
		_ = retry.Sleep(ctx, retry.UntilNext(fenceInterval)) // it fails only if the loop is to end
	}
	return nil
}

// checkOtherPipelines refuses to copy or delete rows under the eyes of another pipeline.
func (c *integrityCheck) checkOtherPipelines(ctx context.Context, shard *source.Shard) error {
	return c.inspectBothEnds(shard, func(end *source.Shard) (precondition.Failures, error) {
		return fence.InspectOthers(ctx, end, c.tables.copyableOn(end.Name))
	})
}

// checkRestores refuses a shard that lacks the rows of some of its keys. Their next owner would take writes for them.
func (c *integrityCheck) checkRestores(ctx context.Context, shard *source.Shard) error {
	return c.inspectBothEnds(shard, func(end *source.Shard) (precondition.Failures, error) {
		return fence.InspectRows(ctx, end)
	})
}

// inspectBothEnds reports what a probe finds on a shard that loses keys, and on each that gains them.
func (c *integrityCheck) inspectBothEnds(
	shard *source.Shard, probe func(*source.Shard) (precondition.Failures, error),
) error {
	inspect := func(end *source.Shard) error {
		found, err := probe(end)
		for _, failure := range found {
			failure.Cause = "shard " + end.Name + ": " + failure.Cause
			c.report(failure)
		}
		return err
	}
	if err := inspect(shard); err != nil {
		return err
	}
	return c.eachDestination(shard, inspect)
}
