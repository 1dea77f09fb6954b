package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/replica"
)

// onShards makes a step that does the same on all shards concurrently.
func (w *waiter) onShards(await func(context.Context, *source.Shard) error) func(context.Context) error {
	return func(ctx context.Context) error {
		g, ctx := errgroup.WithContext(ctx)
		for _, shard := range w.Shards {
			g.Go(func() error { return blame.On("shard "+shard.Name, await(ctx, shard)) })
		}
		return g.Wait()
	}
}

// maxRepeats is how many checks a second a wait repeats, over all shards. In a large fleet, more would take the CPU
// from the work that it waits for.
const maxRepeats = 200

// pollShard is Poll within maxRepeats.
func (w *waiter) pollShard(ctx context.Context, check func(context.Context) error) error {
	return Poll(ctx, w.report, func(limited context.Context) error {
		err := check(limited)
		if err != nil {
			_ = retry.Sleep(ctx, w.repeats.Reserve().Delay()) // Poll notices the context's end
		}
		return err
	})
}

// awaitChanges returns once capture has read the shard's commits and DDL, and has queued the backfills that they
// call for, on this shard or on others.
func (w *waiter) awaitChanges(ctx context.Context, shard *source.Shard) error {
	if len(w.comparisons) > 0 {
		// The table for the request is missing until capture has upgraded the shard's schema.
		if err := w.awaitComparison(ctx, shard); !pg.Missing(err) {
			return err
		}
	}
	_, err := w.awaitHeartbeat(ctx, shard)
	return err
}

// awaitBackfills waits for the backfills that the shard has queued, and then for a heartbeat. That heartbeat follows
// their sweeps in Kafka, and becomes the targets' goal. A paused shard sends nothing, so it sets no goal.
func (w *waiter) awaitBackfills(ctx context.Context, shard *source.Shard) error {
	var state source.State
	err := w.pollShard(ctx, func(ctx context.Context) (err error) {
		state, err = shard.State(ctx)
		return err
	})
	if err != nil || state.Paused {
		return err
	}
	if err := w.pollShard(ctx, w.backfillsEnded(shard)); err != nil {
		return err
	}
	if state, err = w.awaitHeartbeat(ctx, shard); err != nil || state.Paused {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.goals[shard.Name] = heartbeat{state.Era, state.Beat}
	return nil
}

// backfillsEnded makes a check that passes once the backfills which were open at its first call have ended.
// It ignores later ones, or a steady supply of them would keep the wait from ever ending.
func (w *waiter) backfillsEnded(shard *source.Shard) func(context.Context) error {
	var newest int64
	return func(ctx context.Context) error {
		open, err := shard.OpenBackfills(ctx)
		open = slices.DeleteFunc(open, func(b source.Backfill) bool {
			// No target needs the copy of a move, which an operator may have paused.
			return b.Moving && b.Target == replica.MoveKind || !w.covers(b.Table) || newest > 0 && b.ID > newest
		})
		if err != nil || len(open) == 0 {
			return err
		}
		newest = cmp.Or(newest, open[len(open)-1].ID)
		// Report one that is running, if any is.
		b := open[max(0, slices.IndexFunc(open, func(b source.Backfill) bool { return !b.HasFailed() }))]
		if b.HasFailed() {
			return w.stuck(b.Table,
				fmt.Sprintf("the backfill of %s from %s is failing: %s", b.Table, shard.Name, b.Error))
		}
		return partlyDone{fmt.Errorf("backfilling %s from %s", b.Table, shard.Name), b.Cursor.Fraction()}
	}
}

// awaitHeartbeat gives the shard's state once it has sent a fresh heartbeat, or is paused.
func (w *waiter) awaitHeartbeat(ctx context.Context, shard *source.Shard) (source.State, error) {
	next := source.HeartbeatWait{Shard: shard}
	err := w.pollShard(ctx, func(ctx context.Context) error {
		if done, err := next.Check(ctx); done || err != nil {
			return err
		}
		return awaitingCapture(shard, next.State, "no heartbeat from "+shard.Name)
	})
	return next.State, err
}

// awaitComparison returns once capture has compared the shard's changes with the other shards, or the shard is paused.
func (w *waiter) awaitComparison(ctx context.Context, shard *source.Shard) error {
	request := w.comparisons[shard.Name]
	return w.pollShard(ctx, func(ctx context.Context) error {
		state, err := shard.State(ctx)
		if err != nil || state.Paused {
			return err
		}
		failure, err := request.Poll(ctx)
		switch {
		case pg.Missing(err):
			return permanent{err}
		case err != nil || request.Answered():
			return err
		case failure.Cause != "":
			return w.stuck(failure.Table, "the rows of "+shard.Name+" cannot be compared: "+failure.Cause)
		}
		return awaitingCapture(shard, state, "the changes of "+shard.Name+" are yet to be read and compared")
	})
}

// awaitSecondComparison has the rows compared that backfills published during the wait, if there were any.
// Conflicts among those rows then show in a status that follows the wait.
func (w *waiter) awaitSecondComparison(ctx context.Context, shard *source.Shard) error {
	request := w.comparisons[shard.Name]
	if request == nil {
		return nil
	}
	if err := w.pollShard(ctx, request.RenewIfBackfilled); err != nil || request.Answered() {
		return err
	}
	return pg.IgnoreMissing(w.awaitComparison(ctx, shard))
}

// awaitingCapture makes the error of a check that waits for a shard's capture, with the likely cause.
func awaitingCapture(shard *source.Shard, state source.State, what string) error {
	if state.Error != "" {
		return fmt.Errorf("capture of %s has stopped: %s", shard.Name, state.Error)
	}
	return errors.New(what + "; is `shardstream run` capturing it?")
}
