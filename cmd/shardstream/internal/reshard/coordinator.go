package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// shardTimeout bounds one transaction on a shard, or one round of queries to all of a move's shards.
const shardTimeout = 30 * time.Second

// coordinator works on one move, for as long as the process holds the lease.
type coordinator struct {
	*Resharder
	*topology
	*moveRecord
	lease     *control.Lease
	placement *control.Placement
	log       zerolog.Logger
	// saved is the State that the control database has.
	saved moveState

	// terms has this coordinator's fencing token for each shard. It is nil until raiseTerms has succeeded.
	terms map[string]int64
	// ownerships is what the shards said when they were last asked.
	ownerships control.Ownerships
	replicas   *replicas
	// lastAdvance is when the pending command arrived, was last seen paused, or last completed a cutover.
	lastAdvance time.Time
	// endChecked is the serial of the last Finish or Cancel that has passed requireEndable.
	endChecked int64
}

// waiting is the error of a step that is blocked by something which should pass without an operator.
type waiting string

func (w waiting) Error() string { return string(w) }

func waitingFor(format string, args ...any) error { return waiting(fmt.Sprintf(format, args...)) }

// coordinate runs steps until the move is closed, or until another process may have become the coordinator.
func (r *Resharder) coordinate(ctx context.Context, lease *control.Lease, p *control.Placement) (err error) {
	c := &coordinator{Resharder: r, lease: lease, placement: p, log: r.Log.With().Int64("move", p.Move.ID).Logger()}
	if c.topology, err = r.newTopology(p); err != nil {
		return err
	}
	err = c.recreateRecord()
	defer c.stopReplicas()
	var pause time.Duration
	for ; err == nil; err = retry.Sleep(ctx, pause) {
		move, err := c.reload(p.Move.ID)
		if move == nil {
			return cmp.Or(err, ErrNoMove)
		}
		if err != nil || move.Closed {
			return err
		}
		if err := c.requireOwnRecord(move); err != nil {
			return err
		}
		if c.moveRecord == nil || move.Serial != c.Serial || move.Paused {
			c.lastAdvance = time.Now()
		}
		c.moveRecord, c.saved = move, move.State
		phase := c.State.Phase
		if err := c.recordOutcome(c.interruptibly(ctx, c.step)); err != nil {
			return err
		}
		pause = c.pauseAfter(phase)
	}
	return err
}

// step does whatever the move needs next. Every part of it is safe to repeat, so after an error or a crash the next
// step starts from the top.
func (c *coordinator) step(ctx context.Context) error {
	c.State.Held = c.Paused
	if c.State.Held != c.saved.Held {
		if err := c.save(); err != nil {
			return err
		}
	}
	if err := c.raiseTerms(ctx); err != nil {
		return err
	}
	if c.State.Phase == Sealing {
		return c.seal(ctx)
	}
	if err := c.refreshTables(ctx); err != nil {
		return err
	}
	if c.State.Recovered {
		return c.resumeFromShards(ctx)
	}
	if c.State.Phase == Cleaning {
		return c.clean(ctx)
	}
	if err := c.startReplicas(); err != nil {
		return err
	}
	if err := c.reconcile(ctx); err != nil {
		return err
	}
	if err := c.restartIfStale(ctx); err != nil {
		return err
	}
	// A command that is blocked must not stop the copy, which may be what it is waiting for.
	blocked := c.runCommand(ctx)
	if c.pending().endsMove() {
		return blocked
	}
	if _, err := c.republish(ctx, false); err != nil {
		return err
	}
	return cmp.Or(c.advanceCopy(ctx), blocked)
}

// reload reads a move over the lease's connection. It returns nil if there is no such move.
func (c *coordinator) reload(id int64) (move *moveRecord, err error) {
	err = c.lease.Use(func(ctx context.Context, db pg.Querier) error {
		move, err = c.readMove(ctx, db, id)
		return err
	})
	return move, err
}

// errInterrupted ends a step that a new command, a pause or a resume has overtaken.
var errInterrupted = waiting("the next order")

// interruptibly runs a step, and cancels it when the operator sends a command, pauses or resumes. Its polls also keep
// the lease alive during a long step.
func (c *coordinator) interruptibly(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	id, serial, paused, recovered := c.ID, c.Serial, c.Paused, c.State.Recovered
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for retry.Sleep(ctx, stepInterval) == nil {
			if move, err := c.reload(id); err != nil {
				cancel(err)
			} else if move == nil || move.Serial != serial || move.Paused != paused ||
				move.IsCopy || move.State.Recovered && !recovered {
				cancel(errInterrupted)
			}
		}
	})
	err := step(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	cancel(nil)
	watcher.Wait()
	return err
}

// recordOutcome saves how a step ended, and fails a command that has timed out.
// It returns only the errors after which the coordinator must start afresh. Any other is retried by the next step.
func (c *coordinator) recordOutcome(err error) error {
	if errors.Is(err, control.ErrLeaseLost) || errors.Is(err, errDeposed) || errors.Is(err, errRecordLost) ||
		errors.Is(err, context.Canceled) {
		return err
	}
	if !c.Paused {
		c.State.Problem = ""
	}
	c.State.Waiting = ""
	if err == nil {
		return c.save()
	}
	if _, needsOperator := errors.AsType[source.Problem](err); needsOperator {
		c.State.Problem = err.Error()
	} else {
		c.State.Waiting = err.Error()
	}
	if _, routine := errors.AsType[waiting](err); !routine &&
		err.Error() != c.saved.Problem && err.Error() != c.saved.Waiting {
		c.log.Warn().Err(withoutRows(err)).Msg("the move is held up; retrying")
	}
	if action := c.pending(); action != "" && !action.endsMove() && time.Since(c.lastAdvance) > c.LastCommand.Timeout {
		c.completeCommand(fmt.Errorf("gave up after %v: %w", c.LastCommand.Timeout, err))
	}
	return c.save()
}

// completeCommand records the pending command's outcome, which is nil for success. The caller saves it.
func (c *coordinator) completeCommand(failure error) {
	c.State.Answered, c.State.Failure = c.Serial, ""
	if failure != nil {
		c.State.Failure = failure.Error()
	}
}

func (c *coordinator) save() error {
	if reflect.DeepEqual(c.State, c.saved) {
		return nil
	}
	if c.State.Phase != c.saved.Phase {
		c.log.Info().Str("phase", string(c.State.Phase)).Msg("move")
	}
	// The conditions keep it from hiding a restore, or undoing a recovery.
	_, err := control.LeaseValue[int64](c.lease, c.Control.Schema.SQL(`
		UPDATE {schema}.moves SET progress = $2
		WHERE id = $1 AND progress ? 'recovered' = $3 AND NOT `+control.IsCopySQL+` RETURNING id`),
		c.ID, c.State, c.saved.Recovered)
	if errors.Is(err, pgx.ErrNoRows) {
		return errRecordLost
	}
	if err == nil {
		c.saved = c.State
	}
	return err
}

func (c *coordinator) enter(phase Phase) error {
	c.State.Phase = phase
	return c.save()
}

// showWaiting tells the operator what a long step is waiting for.
func (c *coordinator) showWaiting(format string, args ...any) {
	c.State.Waiting = fmt.Sprintf(format, args...)
	_ = c.save() // a lost lease ends the step anyway
}

// publish records the next placement in the control database, where routers read it.
// The shards must already be enforcing it.
func (c *coordinator) publish(routing placement.Routing, reason string) (err error) {
	if err := c.lease.Exec(c.Control.RecordSQL(routing, reason)); err != nil {
		return errors.Join(errDeposed, err) // it may have committed, so the coordinator has to read the placement again
	}
	c.placement = &control.Placement{Routing: routing}
	c.placement.Routes, err = routing.Compile()
	return err
}

// next returns the current routing with the next epoch, and with a copy of its move for the caller to change.
func (c *coordinator) next() placement.Routing {
	routing, move := c.placement.Routing, *c.placement.Move
	routing.Epoch, routing.Move = routing.Epoch+1, &move
	return routing
}

// awaitReaders returns a waiting error until the current placement has been published for the grace period.
func (c *coordinator) awaitReaders(grace time.Duration) error {
	ageSQL := c.Control.Schema.SQL(`SELECT now() - recorded_at FROM {schema}.placements WHERE epoch = $1`)
	age, err := control.LeaseValue[time.Duration](c.lease, ageSQL, c.placement.Epoch)
	if err == nil && age < grace {
		return waitingFor("giving readers %v to learn of epoch %d", grace, c.placement.Epoch)
	}
	return err
}
