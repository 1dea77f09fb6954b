package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// This file is the CLI's side of a move. It talks to the coordinator only through the control database.

const (
	// coordinatorTimeout is how long a command waits while no process is the coordinator.
	// It is enough for a frozen coordinator's lease to expire, or for a restart.
	coordinatorTimeout = 30 * time.Second
	// pollInterval is the longest pause between two checks of anything that a move waits for.
	pollInterval = 50 * time.Millisecond

	uniqueViolation = "23505"
)

// Start opens a planned move and returns its id. An adopted move starts with the command Finish, under serial 1.
func (r *Resharder) Start(ctx context.Context, plan *Plan) (id int64, err error) {
	if err := plan.Err(); err != nil {
		return 0, err
	}
	if err := plan.beginHistories(ctx); err != nil {
		return 0, err
	}
	state := moveState{Phase: Preparing, Adopted: plan.request.Adopt, Leave: plan.request.Leave}
	for _, flow := range plan.Flows {
		state.PlannedRows += flow.Rows
	}
	serial, command, reason := 0, Command{}, "start"
	if state.Adopted {
		serial, command, reason = 1, Command{Action: Finish}, "adopt"
	}
	err = pgx.BeginFunc(ctx, r.Control.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, r.Control.RecordSQL(plan.placement.Routing, reason)); err != nil {
			return err
		}
		return pg.Exec(ctx, r.Control.Schema.On(tx),
			`INSERT INTO {schema}.moves (id, serial, "order", progress) VALUES ($1, $2, $3, $4)`,
			plan.placement.Epoch, serial, command, state)
	})
	return plan.placement.Epoch, explainOvertaken(err)
}

// explainOvertaken rewords the error of a placement whose epoch another has taken.
func explainOvertaken(err error) error {
	if pg.Is(err, uniqueViolation) {
		return errors.New("the placement changed meanwhile: plan the move again")
	}
	return err
}

// AwaitVerified returns when a move's copy is verified, or with the problem that stops it.
func (r *Resharder) AwaitVerified(ctx context.Context, id int64, show func(*Status)) error {
	return r.await(ctx, id, show, func(move *moveRecord) (bool, error) {
		switch phase := move.State.Phase; {
		case move.State.Problem != "":
			return true, fmt.Errorf("the move has stopped, and stays open: %s", move.State.Problem)
		case phase == Cancelled:
			return true, errors.New("the move was cancelled")
		default:
			return phase == Ready || phase == Finished, nil
		}
	})
}

// Send stores a command for the open move and waits for its outcome. The coordinator executes it even if this
// process ends first. An adopted move accepts only Finish.
func (r *Resharder) Send(ctx context.Context, command Command, show func(*Status)) error {
	if move, _ := r.readMove(ctx, r.Control.Pool, 0); move != nil && move.IsCopy { // the update reports any error
		return errors.New("the control database has been restored: " +
			"give the command again once `shardstream run` has recovered it")
	}
	var id, serial int64
	err := r.Control.Schema.On(r.Control.Pool).QueryRow(ctx, `
		UPDATE {schema}.moves SET serial = serial + 1, "order" = $1
		WHERE closed_at IS NULL AND (NOT progress ? 'adopted' OR $2) RETURNING id, serial`,
		command, command.Action == Finish).Scan(&id, &serial)
	if errors.Is(err, pgx.ErrNoRows) {
		return ErrNoMove
	} else if err != nil {
		return pg.NotSetUp(err)
	}
	return r.AwaitCommand(ctx, id, serial, command.Action, show)
}

// AwaitCommand waits for the outcome of the command with this serial.
func (r *Resharder) AwaitCommand(ctx context.Context, id, serial int64, action Action, show func(*Status)) error {
	return r.await(ctx, id, show, func(move *moveRecord) (bool, error) {
		switch state := move.State; {
		case state.Ending != "" && state.Ending != action:
			return true, fmt.Errorf("it is too late: the move has been told to %s", state.Ending)
		case state.Ending != "":
			return move.Closed, nil
		case state.Answered == serial && state.Failure != "":
			return true, errors.New(state.Failure)
		case state.Answered != serial && move.Serial != serial:
			return true, fmt.Errorf("a later order took its place: %s", move.LastCommand.Action)
		default:
			return state.Answered == serial, nil
		}
	})
}

// SetPaused pauses or resumes the copy, its verification and further cutovers. Replicas keep applying changes
// meanwhile. Once a pause has returned, no key changes hands.
func (r *Resharder) SetPaused(ctx context.Context, paused bool) error {
	set, err := r.Control.Schema.On(r.Control.Pool).Exec(ctx,
		`UPDATE {schema}.moves SET paused = $1 WHERE closed_at IS NULL`, paused)
	if err == nil && set.RowsAffected() == 0 {
		return ErrNoMove
	}
	if err != nil || !paused {
		return pg.NotSetUp(err)
	}
	// A coordinator that starts later, or is given a command later, reads the pause before it does anything.
	return retry.Poll(ctx, pollInterval, func() (bool, error) {
		move, err := r.readMove(ctx, r.Control.Pool, 0)
		if move == nil || !move.Paused || move.State.Held || !move.pending().handsOver() {
			return true, err
		}
		coordinated, err := r.Control.Leased(ctx, control.Coordinating)
		return !coordinated, err
	})
}

// await polls a move until over is true of it, and calls show with its status once a second.
func (r *Resharder) await(
	ctx context.Context, id int64, show func(*Status), over func(*moveRecord) (bool, error),
) error {
	coordinated, shown := time.Now(), time.Now()
	return retry.Poll(ctx, pollInterval, func() (bool, error) {
		move, err := r.readMove(ctx, r.Control.Pool, id)
		if move == nil {
			return true, cmp.Or(err, ErrNoMove)
		}
		if done, err := over(move); done || time.Since(shown) < time.Second {
			return done, err
		}
		status, err := r.Status(ctx)
		if err != nil {
			return true, err
		}
		shown = time.Now()
		show(status)
		if status.Coordinated {
			coordinated = shown
		}
		if time.Since(coordinated) > coordinatorTimeout {
			return true,
				errors.New("no process has the reshard role: start `shardstream run`, which will carry this out")
		}
		return false, nil
	})
}
