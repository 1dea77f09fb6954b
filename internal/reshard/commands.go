package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// coordinatorPatience outlasts a frozen coordinator's lease, and a restart.
const coordinatorPatience = 30 * time.Second

// Start opens a planned move, and gives its id. An adoption is also ordered to finish.
func (r *Resharder) Start(ctx context.Context, plan *Plan) (id int64, err error) {
	if err := plan.Err(); err != nil {
		return 0, err
	}
	move, reason := Move{ID: plan.placement.Epoch, Progress: Progress{Phase: Preparing, Adopted: plan.request.Adopt}}, "start"
	move.Progress.Leave = plan.request.Leave
	if plan.request.Adopt {
		move.Serial, move.Order, reason = 1, Order{Action: Finish}, "adopt"
	}
	err = pgx.BeginFunc(ctx, r.Control.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, r.Control.RecordSQL(plan.placement.Routing, reason)); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, r.Control.Schema.SQL(`INSERT INTO {schema}.moves (id, serial, "order", progress) VALUES ($1, $2, $3, $4)`),
			move.ID, move.Serial, move.Order, move.Progress)
		return err
	})
	if pg.Is(err, "23505") {
		err = errors.New("the placement changed meanwhile: plan the move again")
	}
	return move.ID, err
}

// AwaitVerified returns when a move's copy is verified, or with the problem that stops it.
func (r *Resharder) AwaitVerified(ctx context.Context, id int64, show func(*Status)) error {
	return r.await(ctx, id, show, func(move *Move) (bool, error) {
		switch phase := move.Progress.Phase; {
		case move.Progress.Problem != "":
			return true, fmt.Errorf("the move has stopped, and stays open: %s", move.Progress.Problem)
		case phase == Cancelled:
			return true, errors.New("the move was cancelled")
		default:
			return phase == Ready || phase == Finished, nil
		}
	})
}

// Command leaves an order for the open move, and waits for the outcome. The order stands if this process ends first.
func (r *Resharder) Command(ctx context.Context, order Order, show func(*Status)) error {
	var id, serial int64
	err := r.Control.Pool.QueryRow(ctx, r.Control.Schema.SQL(`
		UPDATE {schema}.moves SET serial = serial + 1, "order" = $1 WHERE closed_at IS NULL AND (NOT progress ? 'adopted' OR $2) RETURNING id, serial`),
		order, order.Action == Finish).Scan(&id, &serial)
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrNoMove
	} else if err != nil {
		return pg.NotSetUp(err)
	}
	return r.AwaitOrder(ctx, id, serial, order.Action, show)
}

// AwaitOrder waits for the outcome of an order.
func (r *Resharder) AwaitOrder(ctx context.Context, id, serial int64, action Action, show func(*Status)) error {
	return r.await(ctx, id, show, func(move *Move) (bool, error) {
		switch progress := move.Progress; {
		case progress.Ending != "" && progress.Ending != action:
			return true, fmt.Errorf("it is too late: the move has been told to %s", progress.Ending)
		case progress.Ending != "":
			return move.Closed, nil
		case progress.Answered == serial && progress.Failure != "":
			return true, errors.New(progress.Failure)
		case progress.Answered != serial && move.Serial != serial:
			return true, fmt.Errorf("a later order took its place: %s", move.Order.Action)
		default:
			return progress.Answered == serial, nil
		}
	})
}

// SetPaused stops or restarts the copy, its verification and further cutovers. Replicas keep up meanwhile.
func (r *Resharder) SetPaused(ctx context.Context, paused bool) error {
	set, err := r.Control.Pool.Exec(ctx, r.Control.Schema.SQL(`UPDATE {schema}.moves SET paused = $1 WHERE closed_at IS NULL`), paused)
	if err == nil && set.RowsAffected() == 0 {
		return ErrNoMove
	}
	return pg.NotSetUp(err)
}

func (r *Resharder) await(ctx context.Context, id int64, show func(*Status), over func(*Move) (bool, error)) error {
	coordinated, shown := time.Now(), time.Now()
	return poll(ctx, func() (bool, error) {
		move, err := r.readMove(ctx, r.Control.Pool, id)
		if move == nil {
			return true, cmp.Or(err, ErrNoMove)
		}
		if done, err := over(move); done || time.Since(shown) < time.Second {
			return done, err
		}
		status, err := r.Status(ctx)
		if shown = time.Now(); err != nil {
			return true, err
		}
		if show(status); status.Coordinated {
			coordinated = shown
		}
		if time.Since(coordinated) > coordinatorPatience {
			return true, errors.New("no process has the reshard role: start `shardstream run`, which will carry this out")
		}
		return false, nil
	})
}

func poll(ctx context.Context, check func() (done bool, err error)) error {
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}
