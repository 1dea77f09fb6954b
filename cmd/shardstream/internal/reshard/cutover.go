package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

var (
	cutoverSeconds = telemetry.Seconds("reshard_cutover_seconds",
		"Time for which a cutover held up the writers of its unit.")
	cutoversAbandoned = telemetry.Counter("reshard_cutovers_abandoned_total",
		"Cutovers that held writers up, and then gave up with nothing changed.")
)

// transfer is one unit on its way from its current owner to its other shard. In a rollback, the source is unit.To.
type transfer struct {
	unit                placement.Unit
	source, destination *source.Shard
	sequences           []sequencePair
	// holders names the transactions whose locks made the last attempt time out.
	holders []string
}

// cutover transfers ownership of one unit, or gives up within the budget with nothing changed.
//
// It uses two transactions: closing on the source, and opening on the destination. The source's commit decides. Before
// it, any failure rolls both back, and the writers go on where they were. After it, no shard accepts the unit's writes
// until the destination commits. If that never happens, reconcile completes the cutover.
func (c *coordinator) cutover(ctx context.Context, t *transfer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	budget, routing := c.LastCommand.Budget, c.next()
	if err := c.preflight(ctx, t); err != nil {
		return err
	}
	opening, err := c.begin(ctx, t.destination)
	if err != nil {
		return err
	}
	defer rollBack(opening)
	closing, err := c.begin(ctx, t.source)
	if err != nil {
		return err
	}
	defer rollBack(closing)
	err = cmp.Or(requireNoJob(ctx, opening, t.destination), requireNoJob(ctx, closing, t.source))
	if err == nil {
		err = requireNoBackfill(ctx, closing, t.source)
	}
	if err == nil {
		err = prepareOpening(ctx, opening, t, budget, routing.Epoch)
	}
	// This spares the writers a pause that would be in vain, and has both sessions prepare the query.
	if err == nil {
		err = c.requireSameCatalogues(ctx, t, closing, opening)
	}
	if err != nil {
		return err
	}

	// The pause begins. Taking the lock waits for the unit's open writes, and queues the later ones.
	started := time.Now()
	budgeted, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	defer func() {
		if err != nil {
			cutoversAbandoned.WithLabelValues().Inc()
		}
	}()
	if err := lockUnit(ctx, closing, t.source, t.unit, budget/2, 2*budget); pg.Is(err, pg.LockNotAvailable) {
		rollBack(closing)
		return errors.Join(t.readHolders(ctx),
			waitingFor("a transaction that wrote to the moving keys on %s outlasted the budget", t.source.Name))
	} else if err != nil {
		return err
	}
	barrier, err := c.replicas.catchUp(budgeted, t.source, t.destination)
	if err == nil {
		err = c.requireSameCatalogues(budgeted, t, closing, opening)
	}
	if err == nil {
		err = advanceSequences(budgeted, closing, opening, t.sequences)
	}
	if err == nil {
		err = recordCutover(budgeted, closing, t.source, t.unit, false, routing.Epoch, barrier)
	}
	if budgeted.Err() != nil {
		return waitingFor("the cutover from %s to %s overran its budget of %v",
			t.source.Name, t.destination.Name, budget)
	} else if err != nil {
		return err
	}

	// From here on, a new command must not interrupt the cutover.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), control.LeaseTimeout)
	defer cancel()
	if err := closing.Commit(ctx); err != nil {
		return err
	}
	if err := opening.Commit(ctx); err != nil {
		return err
	}
	c.countCutover(time.Since(started))

	routing.Move.Writes = lists.Filter(routing.Move.Writes, func(u placement.Unit) bool { return u != t.unit })
	if t.destination.Name == t.unit.To {
		routing.Move.Writes = append(routing.Move.Writes, t.unit)
	}
	return c.publish(routing, fmt.Sprintf("%s: unit %v is on %s", c.LastCommand.Action, t.unit, t.destination.Name))
}

// preflight does all the work that needs no pause. It also stops an attempt that is bound to fail before that blocks
// any writer.
func (c *coordinator) preflight(ctx context.Context, t *transfer) error {
	if earlier := t.holders; len(earlier) > 0 {
		if err := t.readHolders(ctx); err != nil {
			return err
		}
		for _, holder := range t.holders {
			if slices.Contains(earlier, holder) {
				return waitingFor("a long transaction has written to the moving keys on %s: %s", t.source.Name, holder)
			}
		}
	}
	if err := advanceSequences(ctx, t.source, t.destination, t.sequences); err != nil {
		return err
	}
	// The first round absorbs any lag, and the second measures what the pause would take.
	for _, limit := range []time.Duration{max(time.Second, c.LastCommand.Budget), c.LastCommand.Budget} {
		limited, cancel := context.WithTimeout(ctx, limit)
		_, err := c.replicas.catchUp(limited, t.source, t.destination)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return waitingFor("changes on %s take longer than %v to reach %s", t.source.Name, limit, t.destination.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) readHolders(ctx context.Context) (err error) {
	t.holders, err = pg.Column[string](ctx, t.source, fence.HoldersSQL(t.source, t.unit))
	return err
}

// prepareOpening does the destination's part ahead of the pause, all but the commit. Writers that the source redirects
// queue at the destination until then, or it would send them back.
func prepareOpening(ctx context.Context, opening pgx.Tx, t *transfer, budget time.Duration, epoch int64) error {
	err := lockUnit(ctx, opening, t.destination, t.unit, budget/2, 2*budget+control.LeaseTimeout)
	if pg.Is(err, pg.LockNotAvailable) {
		return waitingFor("a transaction that reads the moving keys on %s outlasted the budget", t.destination.Name)
	} else if err != nil {
		return err
	}
	return recordCutover(ctx, opening, t.destination, t.unit, true, epoch, schema.Position{})
}

// requireNoJob gives way to a transaction that has called hold_cutovers, before any writer is blocked.
func requireNoJob(ctx context.Context, tx pgx.Tx, shard *source.Shard) error {
	free, err := pg.Value[bool](ctx, tx, fence.ExcludeJobsSQL(shard))
	if err == nil && !free {
		return waitingFor("a transaction on %s has called hold_cutovers, and is still open", shard.Name)
	}
	return err
}

// lockUnit blocks the unit's writers on a shard until the transaction ends. It waits for the lock no longer than wait.
// If this process freezes for longer than idle, the server ends the transaction, and with it the pause.
func lockUnit(
	ctx context.Context, tx pgx.Tx, shard *source.Shard, unit placement.Unit, wait, idle time.Duration,
) error {
	return pg.Exec(ctx, tx, fmt.Sprintf(
		"SET LOCAL lock_timeout = %d; SET LOCAL idle_in_transaction_session_timeout = %d; %s",
		max(1, wait.Milliseconds()), max(1, idle.Milliseconds()), fence.LockSQL(shard, unit)))
}

func (c *coordinator) countCutover(pause time.Duration) {
	cutoverSeconds.WithLabelValues().Observe(pause.Seconds())
	c.State.Cutovers++
	c.State.LongestPause = max(c.State.LongestPause, pause)
	c.lastAdvance = time.Now()
}
