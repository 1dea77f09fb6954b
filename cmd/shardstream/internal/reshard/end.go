package reshard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// end executes Finish or Cancel, up to the point where it can no longer be undone. All units must be on one side. The
// phases that follow delete the copies and close the move.
func (c *coordinator) end(ctx context.Context, action Action) error {
	if c.State.Adopted && c.State.Phase != Ready {
		if err := c.prepareAdoption(ctx); err != nil {
			return err
		}
	}
	// The check can read whole tables, so it runs only twice: when the command arrives, and when the waits are over.
	isNew := c.endChecked != c.Serial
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
	if settled, err := c.republish(ctx, true); !settled {
		return cmp.Or[error](err, waiting("publishing the moved rows from their owners"))
	}
	// If the epoch is still the move's first, no reader was ever routed to a copy.
	if c.placement.Epoch > c.ID {
		if err := c.awaitReaders(c.LastCommand.Grace); err != nil {
			return err
		}
	}
	if !isNew {
		if ok, err := c.mayEnd(ctx, action); !ok {
			return err
		}
	}
	c.State.Ending = action
	if c.State.Generation == 0 {
		return c.enter(Sealing)
	}
	return c.enter(Cleaning)
}

// mayEnd runs requireEndable. If that finds a problem for the operator, the command fails with it.
func (c *coordinator) mayEnd(ctx context.Context, action Action) (bool, error) {
	err := c.requireEndable(ctx, action)
	if _, refused := errors.AsType[source.Problem](err); refused {
		c.completeCommand(err)
		return false, nil
	}
	if err == nil {
		c.endChecked = c.Serial
	}
	return err == nil, err
}

// requireEndable makes sure that deleting the copies loses no row, and none that another refers to.
func (c *coordinator) requireEndable(ctx context.Context, action Action) error {
	switch {
	case c.State.Adopted, action == Cancel && c.State.Generation == 0:
		return nil
	case action == Finish:
		if err := c.requireStillCopyable(); err != nil {
			return err
		}
	}
	findHoles := func(ctx context.Context, shard *source.Shard) error {
		_, err := c.findHoles(ctx, shard)
		return err
	}
	if err := c.eachShard(ctx, c.requireNoStrays, findHoles); err != nil {
		return err
	}
	if action == Cancel {
		return c.requireIntegrity(ctx, oldShard, cancelRules)
	}
	return c.requireIntegrity(ctx, newShard, finishRules)
}

// clean is the phase Cleaning: it deletes the copies, on whichever side does not own the keys.
func (c *coordinator) clean(ctx context.Context) error {
	c.stopReplicas()
	// The replicas may have written to a partition that the inventory does not have yet.
	if err := c.refreshTables(ctx); err != nil {
		return err
	}
	if c.State.Ending == Finish {
		if err := c.eachShard(ctx, c.requireNoStrays); err != nil {
			return err
		}
	}
	if err := c.eachShard(ctx, c.removeCopies); err != nil {
		return err
	}
	if c.State.Ending == Finish {
		if err := c.requireIntegrity(ctx, newShard, cleanedRules); err != nil {
			return err
		}
	}
	return c.enter(Sealing)
}

// seal is the phase Sealing: it installs the final placement on the shards, publishes it and closes the move. The fence
// stays up, for routers that never learn of the new placement.
func (c *coordinator) seal(ctx context.Context) error {
	move := c.placement.Move
	final, phase := placement.Routing{Epoch: c.placement.Epoch + 1, Shards: move.Shards, Spec: &move.Spec}, Finished
	if c.State.Ending == Cancel {
		final.Shards, final.Spec, phase = c.placement.Shards, c.placement.Spec, Cancelled
	}
	install := func(ctx context.Context, shard *source.Shard) error { return c.install(ctx, shard, final) }
	if err := c.eachShard(ctx, install); err != nil {
		return err
	}
	c.completeCommand(nil)
	c.State.Phase, c.State.Waiting, c.State.Problem = phase, "", ""
	state, _ := json.Marshal(c.State) // strings and integers cannot fail
	err := c.lease.Exec(c.Control.RecordSQL(final, string(c.State.Ending)) +
		c.Control.Schema.SQL(";\nUPDATE {schema}.moves SET closed_at = now(), progress = ") +
		fmt.Sprintf("%s WHERE id = %d", pg.Literal(string(state)), c.ID))
	if err != nil {
		return errors.Join(errDeposed, err)
	}
	c.log.Info().Str("phase", string(phase)).Msg("move")
	c.saved = c.State
	return nil
}
