package reshard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// retryPause lets the writers that a cutover held up catch up, before the next one.
const retryPause = 50 * time.Millisecond

// carryOut works on the pending order, and answers it unless it returns an error.
func (c *coordinator) carryOut(ctx context.Context) (err error) {
	action, switched := c.pending(), len(c.placement.Move.Writes)
	switch {
	case action == "":
		return nil
	case action == Finish && switched < len(c.units):
		c.answer(errors.New("some writes have not been switched: run `shardstream reshard switch-writes`, or cancel the move"))
		return nil
	case action == Cancel && switched > 0:
		c.answer(errors.New("writes have been switched: run `shardstream reshard rollback` first, or finish the move"))
		return nil
	case action == Finish || action == Cancel:
		return c.end(ctx, action)
	case action == Rollback:
		if err = c.routeReads(ctx, nil); err == nil {
			err = c.switchWrites(ctx, oldShard)
		}
	case action == SwitchReads:
		if err = c.requireReady(); err == nil {
			err = c.routeReads(ctx, c.units)
		}
	case action == SwitchWrites:
		err = c.switchWrites(ctx, newShard)
	}
	if err == nil {
		c.answer(nil)
	}
	return err
}

func (c *coordinator) requireReady() error {
	switch {
	case c.Paused:
		return waiting("the move is paused")
	case c.Progress.Phase != Ready:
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
	return c.announce(ctx, routing, string(c.Order.Action))
}

// switchWrites hands each unit to the shard wanted, one after another.
func (c *coordinator) switchWrites(ctx context.Context, wanted func(placement.Unit) string) error {
	var sequences map[string][]sequence
	for _, unit := range c.units {
		taker := wanted(unit)
		if slices.Contains(c.placement.Move.Writes, unit) == (taker == unit.To) {
			continue
		}
		if sequences == nil {
			var err error
			if sequences, err = c.prepareSwitch(ctx, wanted); err != nil {
				return err
			}
		}
		giver := otherEnd(unit, taker)
		h := &handover{unit: unit, giver: c.shards[giver], taker: c.shards[taker], sequences: pairSequences(sequences[giver], sequences[taker])}
		if err := c.persist(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// prepareSwitch checks what no record would have told the replicas of, and lists each shard's sequences.
func (c *coordinator) prepareSwitch(
	ctx context.Context, goal func(placement.Unit) string,
) (map[string][]sequence, error) {
	if err := c.requireReady(); err != nil {
		return nil, err
	}
	if err := c.requireCopyable(); err != nil {
		return nil, err
	}
	err := c.requireClear(ctx, goal,
		(*departure).checkUncarried, (*departure).checkReferrers, (*departure).checkReferents)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	sequences := map[string][]sequence{}
	for name, shard := range c.shards {
		missing, err := missingTriggers(ctx, shard, c.tables.carriedOn(name))
		if err == nil && len(missing) > 0 {
			err = errors.Join(c.restart(ctx, "the fence on "+name+" was incomplete"), waiting("the copy is being made again"))
		}
		if err == nil {
			uncarried := c.tables[name].where(func(s *source.Shape) bool { return !c.tables.carries(s) })
			err = c.createTriggers(ctx, shard, uncarried)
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

// persist repeats a cutover that gave up cleanly. Any other error goes by way of reconcile.
func (c *coordinator) persist(ctx context.Context, h *handover) error {
	for pause := retryPause; ; pause = min(2*pause, time.Second) {
		// A table may be created at any time, and a switch can take long.
		if err := cmp.Or(c.look(ctx, c.course), c.requireSameTables()); err != nil {
			return err
		}
		err := c.cutover(ctx, h)
		if _, clean := errors.AsType[waiting](err); !clean || time.Since(c.stalled) > c.Order.Patience {
			return err
		}
		c.note("%v", err)
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
