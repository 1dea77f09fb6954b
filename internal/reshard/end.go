package reshard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// end takes a move whose units are all on one side to the point of no return.
func (c *coordinator) end(ctx context.Context, action Action) error {
	if c.Progress.Adopted && c.Progress.Phase != Ready {
		if err := c.prepareAdoption(ctx); err != nil {
			return err
		}
	}
	// The check can read whole tables, so it is made when the order comes, and again when the waiting is over.
	isNew := c.endable != c.Serial
	if isNew {
		if ok, err := c.mayEnd(ctx, action); !ok {
			return err
		}
	}
	if action == Cancel {
		if err := c.routeReads(ctx, nil); err != nil {
			return err
		}
	}
	settled, err := c.settle(ctx, true)
	if err == nil && !settled {
		err = waiting("publishing the moved rows from their owners")
	}
	if err != nil {
		return err
	}
	// Nobody can be reading copies that were never made, or never switched to.
	if c.placement.Epoch > c.ID {
		if err := c.awaitReaders(c.Order.Grace); err != nil {
			return err
		}
	}
	if !isNew {
		if ok, err := c.mayEnd(ctx, action); !ok {
			return err
		}
	}
	c.Progress.Ending = action
	if c.Progress.Generation == 0 {
		return c.enter(Sealing)
	}
	return c.enter(Cleaning)
}

// mayEnd answers the order if a problem stands in its way.
func (c *coordinator) mayEnd(ctx context.Context, action Action) (bool, error) {
	err := c.requireEndable(ctx, action)
	if _, refused := errors.AsType[source.Problem](err); refused {
		c.answer(err)
		return false, nil
	}
	if err == nil {
		c.endable = c.Serial
	}
	return err == nil, err
}

// requireEndable makes sure that deleting the copies loses no row, and none that another refers to.
func (c *coordinator) requireEndable(ctx context.Context, action Action) error {
	switch {
	case c.Progress.Adopted, action == Cancel && c.Progress.Generation == 0:
		return nil
	case action == Cancel:
		return c.requireClear(ctx, oldShard, (*departure).checkReferrers)
	}
	if err := c.requireStillCarried(); err != nil {
		return err
	}
	if err := c.requireNoStrays(ctx); err != nil {
		return err
	}
	return c.requireClear(ctx, newShard, (*departure).checkUncarried, (*departure).checkReferrers)
}

func (c *coordinator) clean(ctx context.Context) error {
	c.stopReplicas()
	// They may have written to a partition that is newer than the last look.
	if err := c.look(ctx, c.course); err != nil {
		return err
	}
	if c.Progress.Ending == Finish {
		if err := c.requireNoStrays(ctx); err != nil {
			return err
		}
	}
	if err := c.eachShard(func(shard *source.Shard) error { return c.removeCopies(ctx, shard) }); err != nil {
		return err
	}
	return c.enter(Sealing)
}

// seal leaves one placement, on the shards and then for routers. The fence stays up for those that never learn of it.
func (c *coordinator) seal(ctx context.Context) error {
	move := c.placement.Move
	final, phase := placement.Routing{Epoch: c.placement.Epoch + 1, Shards: move.Shards, Spec: &move.Spec}, Finished
	if c.Progress.Ending == Cancel {
		final.Shards, final.Spec, phase = c.placement.Shards, c.placement.Spec, Cancelled
	}
	if err := c.eachShard(func(shard *source.Shard) error { return c.install(ctx, shard, final) }); err != nil {
		return err
	}
	c.answer(nil)
	c.Progress.Phase, c.Progress.Waiting, c.Progress.Problem = phase, "", ""
	progress, _ := json.Marshal(c.Progress) // strings and integers cannot fail
	err := c.lease.exec(c.Control.RecordSQL(final, string(c.Progress.Ending)) + c.Control.Schema.SQL(";\nUPDATE {schema}.moves SET closed_at = now(), progress = ") +
		fmt.Sprintf("%s WHERE id = %d", pg.Literal(string(progress)), c.ID))
	if err != nil {
		return errors.Join(errDeposed, err)
	}
	c.log.Info().Str("phase", string(phase)).Msg("move")
	c.saved = c.Progress
	return nil
}
