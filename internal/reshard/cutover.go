package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

var (
	cutoverSeconds    = telemetry.Seconds("reshard_cutover_seconds", "Time for which a cutover held up the writers of its unit.")
	cutoversAbandoned = telemetry.Counter("reshard_cutovers_abandoned_total", "Cutovers that held writers up, and then gave up with nothing changed.")
)

// handover is one unit's way from its owner to its other shard.
type handover struct {
	unit         placement.Unit
	giver, taker *source.Shard
	sequences    []sequencePair
	// holders are the transactions that were in the way of the last attempt.
	holders []string
}

// cutover hands one unit over, or gives up within the budget with nothing changed.
//
// The giver's commit decides. Before it, any failure ends both transactions and the writers go on where they were.
// After it, no shard accepts the unit's writes until the taker's commit, which reconcile makes up for if need be.
func (c *coordinator) cutover(ctx context.Context, h *handover) (err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	budget, routing := c.Order.Budget, c.next()
	given, taken := c.tables.carriedOn(h.giver.Name), c.tables.carriedOn(h.taker.Name)
	if err := c.rehearse(ctx, h); err != nil {
		return err
	}
	opening, err := c.begin(ctx, h.taker)
	if err != nil {
		return err
	}
	defer rollBack(opening)
	closing, err := c.begin(ctx, h.giver)
	if err != nil {
		return err
	}
	defer rollBack(closing)
	if err := requireNoBackfill(ctx, closing, h.giver); err != nil {
		return err
	}

	// The pause begins. Taking the lock waits out the unit's open writes, and queues the later ones.
	started := time.Now()
	paused, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	defer func() {
		if err != nil {
			cutoversAbandoned.WithLabelValues().Inc()
		}
	}()
	if err := lockUnit(ctx, closing, h.giver, h.unit, budget/2, 2*budget); pg.Is(err, pg.LockNotAvailable) {
		rollBack(closing)
		return errors.Join(h.noteHolders(ctx), waitingFor("a transaction that wrote to the moving keys on %s outlasted the budget", h.giver.Name))
	} else if err != nil {
		return err
	}
	barrier, err := c.replicas.catchUp(paused, h.giver, h.taker)
	if err == nil {
		err = errors.Join(
			c.requireRelations(paused, closing, h.giver.Name, given),
			c.requireRelations(paused, opening, h.taker.Name, taken))
	}
	if err == nil {
		err = advanceSequences(paused, closing, opening, h.sequences)
	}
	// Writers that the giver sends on will queue at the taker until it opens, and not be sent back.
	if err == nil {
		err = lockUnit(paused, opening, h.taker, h.unit, budget/2, leaseLife)
	}
	if err == nil {
		err = setTenure(paused, opening, h.taker, h.unit, true, routing.Epoch, schema.Position{})
	}
	if err == nil {
		err = setTenure(paused, closing, h.giver, h.unit, false, routing.Epoch, barrier)
	}
	if paused.Err() != nil {
		return waitingFor("the cutover from %s to %s overran its budget of %v", h.giver.Name, h.taker.Name, budget)
	} else if err != nil {
		return err
	}

	// From here no order interrupts it.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), leaseLife)
	defer cancel()
	if err := closing.Commit(ctx); err != nil {
		return err
	}
	if err := opening.Commit(ctx); err != nil {
		return err
	}
	c.countCutover(time.Since(started))

	routing.Move.Writes = slices.DeleteFunc(slices.Clone(routing.Move.Writes), func(u placement.Unit) bool { return u == h.unit })
	if h.taker.Name == h.unit.To {
		routing.Move.Writes = append(routing.Move.Writes, h.unit)
	}
	return c.publish(routing, fmt.Sprintf("%s: unit %v is on %s", c.Order.Action, h.unit, h.taker.Name))
}

// rehearse does all that needs no pause, and keeps an attempt that is bound to fail from holding anyone up.
func (c *coordinator) rehearse(ctx context.Context, h *handover) error {
	if len(h.holders) > 0 {
		earlier := h.holders
		if err := h.noteHolders(ctx); err != nil {
			return err
		}
		if i := slices.IndexFunc(h.holders, func(name string) bool { return slices.Contains(earlier, name) }); i >= 0 {
			return waitingFor("a long transaction has written to the moving keys on %s: %s", h.giver.Name, h.holders[i])
		}
	}
	if err := advanceSequences(ctx, h.giver, h.taker, h.sequences); err != nil {
		return err
	}
	// The first round absorbs any lag, and the second measures what the pause would take.
	for _, limit := range []time.Duration{max(time.Second, c.Order.Budget), c.Order.Budget} {
		limited, cancel := context.WithTimeout(ctx, limit)
		_, err := c.replicas.catchUp(limited, h.giver, h.taker)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			return waitingFor("changes on %s take longer than %v to reach %s", h.giver.Name, limit, h.taker.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (h *handover) noteHolders(ctx context.Context) (err error) {
	h.holders, err = pg.Column[string](ctx, h.giver, fence.HoldersSQL(h.giver, h.unit))
	return err
}

// lockUnit also has the server end the transaction if this process freezes, and with it the pause.
func lockUnit(ctx context.Context, tx pgx.Tx, shard *source.Shard, unit placement.Unit, wait, idle time.Duration) error {
	_, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = %d; %s",
		max(1, wait.Milliseconds()), max(1, idle.Milliseconds()), fence.LockSQL(shard, unit)))
	return err
}

func (c *coordinator) countCutover(pause time.Duration) {
	cutoverSeconds.WithLabelValues().Observe(pause.Seconds())
	c.Progress.Cutovers, c.Progress.LongestPause, c.stalled = c.Progress.Cutovers+1, max(c.Progress.LongestPause, pause), time.Now()
}
