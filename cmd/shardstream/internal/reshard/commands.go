package reshard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// retryPause is the first pause between two attempts at a cutover. It lets the writers that were blocked catch up.
const retryPause = 50 * time.Millisecond

// runCommand works on the pending command. If it returns an error, the command stays pending for the next step.
func (c *coordinator) runCommand(ctx context.Context) (err error) {
	var refusal error
	switch action, switched := c.pending(), len(c.placement.Move.Writes); {
	case action == "":
		return nil
	case action == Finish && switched < len(c.units):
		refusal = errors.New(
			"some writes have not been switched: run `shardstream reshard switch-writes`, or cancel the move")
	case action == Cancel && switched > 0:
		refusal = errors.New("writes have been switched: run `shardstream reshard rollback` first, or finish the move")
	case action.endsMove():
		return c.end(ctx, action)
	case action == Rollback:
		if err = c.routeReads(ctx, nil); err == nil {
			err = c.switchWrites(ctx, oldShard)
		}
	case action == SwitchReads:
		if err = c.requireReady(); err == nil {
			err = c.routeReads(ctx, c.units)
		}
	case action == ConfirmMigration:
		err = c.confirmMigration(ctx)
	case action == SwitchWrites:
		err = c.switchWrites(ctx, newShard)
	}
	if err == nil {
		c.completeCommand(refusal)
	}
	return err
}

func (c *coordinator) requireReady() error {
	switch {
	case c.Paused:
		return waiting("the move is paused")
	case c.State.Phase != Ready:
		return waiting("the copy has not been verified")
	}
	return nil
}

// routeReads sends the reads of these units, and no others, to their new shards ahead of their writes.
func (c *coordinator) routeReads(ctx context.Context, units []placement.Unit) error {
	if slices.Equal(c.placement.Move.Reads, units) {
		return nil
	}
	routing := c.next()
	routing.Move.Reads = units
	return c.announce(ctx, routing, string(c.LastCommand.Action))
}

// switchWrites cuts over each unit that is not yet on the shard that goal names, one after another.
func (c *coordinator) switchWrites(ctx context.Context, goal func(placement.Unit) string) (err error) {
	var sequences map[string][]sequence
	for _, unit := range c.units {
		src, dst := otherEnd(unit, goal(unit)), goal(unit)
		if slices.Contains(c.placement.Move.Writes, unit) == (dst == unit.To) {
			continue
		}
		if sequences == nil {
			if sequences, err = c.prepareSwitch(ctx, goal); err != nil {
				return err
			}
		}
		t := &transfer{
			unit: unit, source: c.shards[src], destination: c.shards[dst],
			sequences: pairSequences(sequences[src], sequences[dst]),
		}
		if err := c.retryCutover(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// prepareSwitch checks for what the stream cannot show, such as a dropped trigger or rows in a table that is not
// copied. It returns each shard's sequences.
func (c *coordinator) prepareSwitch(
	ctx context.Context, goal func(placement.Unit) string,
) (map[string][]sequence, error) {
	if err := c.requireSwitchable(ctx, goal); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	sequences := map[string][]sequence{}
	for name, shard := range c.shards {
		missing, err := fence.MissingTriggersSQL(ctx, shard, c.tables.copyableOn(name))
		if err == nil && len(missing) > 0 {
			err = errors.Join(c.restart(ctx, "the fence on "+name+" was incomplete"),
				waiting("the copy is being made again"))
		}
		if err == nil {
			uncopied := c.tables[name].where(func(s *source.Shape) bool { return !c.tables.canCopy(s) })
			err = c.createTriggers(ctx, shard, uncopied)
		}
		if err == nil {
			sequences[name], err = c.readSequences(ctx, shard)
		}
		if err != nil {
			return nil, err
		}
	}
	return sequences, nil
}

// retryCutover repeats a cutover that gave up with nothing changed, until the command times out. Any other error ends
// the step, since the cutover may be half done, and the next step's reconcile has to find out.
func (c *coordinator) retryCutover(ctx context.Context, t *transfer) error {
	for pause := retryPause; ; pause = min(2*pause, time.Second) {
		err := c.cutover(ctx, t)
		if _, clean := errors.AsType[waiting](err); !clean || time.Since(c.lastAdvance) > c.LastCommand.Timeout {
			return err
		}
		c.showWaiting("%v", err)
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
