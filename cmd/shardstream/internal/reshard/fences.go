package reshard

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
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
	if err := c.createTriggers(ctx, shard, c.tables[shard.Name].all()); err != nil {
		return err
	}
	// The keeper gives require_owner the type of the tables' shard key.
	if err := c.fences.Keep(ctx, shard); err != nil {
		return err
	}
	return fence.AwaitOlderWriters(ctx, shard, c.tables[shard.Name].where(fence.CanCover), func(transaction string) {
		c.showWaiting("waiting for a transaction on %s that is older than the move: %s", shard.Name, transaction)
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
