package reshard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// askTimeout bounds one exchange with the shards.
const askTimeout = 30 * time.Second

// coordinator works on one move, for as long as the process holds the lease.
type coordinator struct {
	*Resharder
	*course
	*Move
	lease     *lease
	placement *control.Placement
	log       zerolog.Logger
	saved     Progress

	// terms are the shards' tokens of this coordinator. They are nil until it has claimed them all.
	terms map[string]int64
	// tenures is what the shards said when they were last asked.
	tenures  control.Ownerships
	replicas *replicas
	// stalled is when the pending order last got any further.
	stalled time.Time
	// endable is the serial of the last order to finish or cancel that has passed its check.
	endable int64
}

// waiting is a condition that is expected to pass by itself.
type waiting string

func (w waiting) Error() string { return string(w) }

func waitingFor(format string, args ...any) error { return waiting(fmt.Sprintf(format, args...)) }

// coordinate returns when the move is closed, or when this process may no longer act on what it knows.
func (r *Resharder) coordinate(ctx context.Context, lease *lease, p *control.Placement) (err error) {
	c := &coordinator{Resharder: r, lease: lease, placement: p, log: r.Log.With().Int64("move", p.Move.ID).Logger()}
	if c.course, err = r.course(p); err != nil {
		return err
	}
	err = c.recoverMove(ctx)
	defer c.stopReplicas()
	for ; err == nil; err = retry.Sleep(ctx, stepInterval) {
		move, err := c.current()
		if err != nil || move.Closed {
			return err
		}
		if c.Move == nil || move.Serial != c.Serial || move.Paused {
			c.stalled = time.Now()
		}
		c.Move, c.saved = move, move.Progress
		if err := c.report(c.interruptibly(ctx, c.step)); err != nil {
			return err
		}
	}
	return err
}

// recoverMove makes the move's row if it is missing. A placement that setup has recovered from the shards comes
// without one, and may come with copies.
func (c *coordinator) recoverMove(ctx context.Context) error {
	p, own := c.placement, c.Control.Schema
	err := c.lease.exec(own.SQL(`UPDATE {schema}.moves SET closed_at = now() WHERE closed_at IS NULL AND id <> $1`),
		p.Move.ID)
	if err != nil {
		return err
	}
	if _, err := c.current(); !errors.Is(err, ErrNoMove) {
		return err
	}
	if err := c.look(ctx, c.course); err != nil {
		return err
	}
	progress := Progress{
		Phase: Preparing, Generation: p.Epoch, Tables: c.tables.carried(), ReadsRecalled: len(p.Move.Reads) > 0,
	}
	return c.lease.exec(own.SQL(`INSERT INTO {schema}.moves (id, progress) VALUES ($1, $2) ON CONFLICT DO NOTHING`),
		p.Move.ID, progress)
}

// step does what can be done now. Every part of it is safe to repeat.
func (c *coordinator) step(ctx context.Context) error {
	if err := c.claim(ctx); err != nil {
		return err
	}
	if c.Progress.Phase == Sealing {
		return c.seal(ctx)
	}
	if err := c.look(ctx, c.course); err != nil {
		return err
	}
	if c.Progress.Phase == Cleaning {
		return c.clean(ctx)
	}
	if err := c.startReplicas(); err != nil {
		return err
	}
	if err := c.reconcile(ctx); err != nil {
		return err
	}
	if err := c.restartIfDisturbed(ctx); err != nil {
		return err
	}
	ordered := c.carryOut(ctx)
	if action := c.pending(); action == Finish || action == Cancel {
		return ordered
	}
	if _, err := c.settle(ctx, false); err != nil {
		return err
	}
	if err := c.advanceCopy(ctx); err != nil {
		return err
	}
	return ordered
}

func (c *coordinator) current() (move *Move, err error) {
	err = c.lease.use(func(ctx context.Context, db pg.Querier) error {
		move, err = c.readMove(ctx, db, c.placement.Move.ID)
		return err
	})
	if err == nil && move == nil {
		err = ErrNoMove
	}
	return move, err
}

var errInterrupted = waiting("the next order")

// interruptibly keeps the lease alive during a long step, and ends the step when the operator asks for something else.
func (c *coordinator) interruptibly(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	id, serial, paused := c.ID, c.Serial, c.Paused
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for retry.Sleep(ctx, stepInterval) == nil {
			cancelled := c.lease.use(func(ctx context.Context, db pg.Querier) error {
				move, err := c.readMove(ctx, db, id)
				if err == nil && (move == nil || move.Serial != serial || move.Paused != paused) {
					return errInterrupted
				}
				return err
			})
			if cancelled != nil {
				cancel(cancelled)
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

// report saves how a step ended. It gives back only the errors after which the coordinator must start afresh.
func (c *coordinator) report(err error) error {
	if errors.Is(err, errLeaseLost) || errors.Is(err, errDeposed) || errors.Is(err, context.Canceled) {
		return err
	}
	if !c.Paused {
		c.Progress.Problem = ""
	}
	c.Progress.Waiting = ""
	if _, needsOperator := errors.AsType[source.Problem](err); needsOperator {
		c.Progress.Problem = err.Error()
	} else if err != nil {
		c.Progress.Waiting = err.Error()
	}
	if _, routine := errors.AsType[waiting](err); err != nil && !routine && err.Error() != c.saved.Problem && err.Error() != c.saved.Waiting {
		c.log.Warn().Err(err).Msg("the move is held up; retrying")
	}
	if action := c.pending(); err != nil && action != "" && action != Finish && action != Cancel && time.Since(c.stalled) > c.Order.Patience {
		c.answer(fmt.Errorf("gave up after %v: %w", c.Order.Patience, err))
	}
	return c.save()
}

func (c *coordinator) answer(failure error) {
	if c.Progress.Answered, c.Progress.Failure = c.Serial, ""; failure != nil {
		c.Progress.Failure = failure.Error()
	}
}

func (c *coordinator) save() error {
	if reflect.DeepEqual(c.Progress, c.saved) {
		return nil
	}
	if c.Progress.Phase != c.saved.Phase {
		c.log.Info().Str("phase", string(c.Progress.Phase)).Msg("move")
	}
	err := c.lease.exec(c.Control.Schema.SQL(`UPDATE {schema}.moves SET progress = $2 WHERE id = $1`), c.ID, c.Progress)
	if err == nil {
		c.saved = c.Progress
	}
	return err
}

func (c *coordinator) enter(phase Phase) error {
	c.Progress.Phase = phase
	return c.save()
}

// note shows what a long step is waiting for.
func (c *coordinator) note(format string, args ...any) {
	c.Progress.Waiting = fmt.Sprintf(format, args...)
	_ = c.save() // a lost lease ends the step anyway
}

// publish records the next placement for routers. It must already be true on the shards.
func (c *coordinator) publish(routing placement.Routing, reason string) error {
	if err := c.lease.exec(c.Control.RecordSQL(routing, reason)); err != nil {
		return errors.Join(errDeposed, err) // only a fresh look can tell which placement is recorded now
	}
	c.placement = &control.Placement{Routing: routing}
	var err error
	c.placement.Routes, err = routing.Compile()
	return err
}

// next is the placement one epoch on, with a copy of its move to change.
func (c *coordinator) next() placement.Routing {
	routing, move := c.placement.Routing, *c.placement.Move
	routing.Epoch, routing.Move = routing.Epoch+1, &move
	return routing
}

// awaitReaders is waiting until the present placement has been out for the grace period.
func (c *coordinator) awaitReaders(grace time.Duration) error {
	var age time.Duration
	err := c.lease.use(func(ctx context.Context, db pg.Querier) error {
		return db.QueryRow(ctx, c.Control.Schema.SQL(`SELECT now() - recorded_at FROM {schema}.placements WHERE epoch = $1`), c.placement.Epoch).Scan(&age)
	})
	if err == nil && age < grace {
		return waitingFor("giving readers %v to learn of epoch %d", grace, c.placement.Epoch)
	}
	return err
}
