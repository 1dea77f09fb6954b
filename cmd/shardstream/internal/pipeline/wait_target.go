package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// logCheckInterval is how often a wait checks that Kafka still has the records which a lagging target needs.
	logCheckInterval = 2 * time.Second
	// causeTimeout bounds the reading of what the running processes report.
	causeTimeout = 500 * time.Millisecond
)

func (w *waiter) awaitTargets(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, target := range w.TargetsNamed(w.awaited.Target) {
		g.Go(func() error { return blame.On(target.Name(), w.awaitTarget(ctx, target)) })
	}
	return g.Wait()
}

func (w *waiter) awaitTarget(ctx context.Context, target managed.Target) error {
	logChecked := time.Now()
	return Poll(ctx, w.report, func(ctx context.Context) error {
		views, checkpoints, err := ReadTarget(ctx, target)
		if err != nil {
			return err
		}
		paused, err := w.checkTarget(ctx, target, views, checkpoints)
		if err == nil {
			w.mu.Lock()
			maps.Copy(w.paused, paused)
			w.mu.Unlock()
			return target.Refresh(ctx)
		}
		if time.Since(logChecked) > logCheckInterval {
			logChecked = time.Now()
			if _, lost := w.Backlog(ctx, target, checkpoints); errors.Is(lost, sink.ErrLogLost) {
				return permanent{lost}
			}
		}
		return err
	})
}

// checkTarget gives no error once the target has all that it can get without an operator.
func (w *waiter) checkTarget(
	ctx context.Context, target managed.Target, views []sink.View, checkpoints checkpoint.Set,
) (Paused, error) {
	for _, shard := range lists.Keys(w.goals) {
		if !w.goals[shard].appliedIn(checkpoints, shard) {
			return nil, w.awaitingConsumer(ctx, target, shard)
		}
	}
	if managed.Drifted(target) {
		return nil, awaitingPutBack(ctx, target)
	}
	paused := Paused{}
	for _, view := range views {
		complete, reasons := w.Completeness(checkpoints, view)
		// A pause for a lock ends by itself. All others need an operator.
		switch lasting := slices.DeleteFunc(slices.Clone(reasons), source.IsAwaitingLock); {
		case !w.coversView(view):
		case view.Frozen:
			paused[view.Table] = fmt.Sprintf("%s takes no more changes: run `shardstream rebuild %s`",
				view.Name, KindOf(target))
		case len(lasting) > 0:
			paused[view.Table] = lasting[0]
		case len(reasons) > 0:
			return nil, w.stuck(view.Table, reasons[0])
		case !complete, checkpoints.Sweeping(view.ID()):
			return nil, fmt.Errorf("%s is loading %s", target.Name(), view.Name)
		}
	}
	if w.awaited.Views != nil {
		return paused, nil
	}
	return paused, w.checkMaintenance(ctx, target, views, checkpoints)
}

// awaitingConsumer makes the error of a check that finds a target behind a shard, with the likely cause.
func (w *waiter) awaitingConsumer(ctx context.Context, target managed.Target, shard string) error {
	what := target.Name() + " is catching up with " + shard
	// The cause is only a hint, so a control database that is down must not hold up the next check.
	ctx, cancel := context.WithTimeout(ctx, causeTimeout)
	defer cancel()
	recent, _ := w.Control.ReadRecent(ctx, source.StallLimit)
	runs := false
	for _, process := range recent.Processes {
		report, consumes := process.Targets[target.Name()]
		if report.Failing > 0 {
			return fmt.Errorf("%s; its consumer on %s is failing, with %s", what, process.Host, report.Error)
		}
		runs = runs || consumes
	}
	if runs {
		return errors.New(what)
	}
	return errors.New(what + "; is `shardstream run` running its role?")
}

// awaitingPutBack makes the error of a check that finds a target changed by hand, with what was changed.
func awaitingPutBack(ctx context.Context, target managed.Target) error {
	found, _, err := managed.Inspect(ctx, target)
	if len(found) == 0 {
		return cmp.Or(err, fmt.Errorf("%s is putting back a setting", target.Name()))
	}
	return errors.New(lists.Join(found, "; ", precondition.Failure.Error))
}

func (w *waiter) coversView(view sink.View) bool {
	if w.awaited.Views != nil {
		return w.awaited.Views(view)
	}
	return view.Serving && w.covers(view.Table)
}

// checkMaintenance gives no error if the running pipeline has no view left to create, drop or rebuild in the target.
func (w *waiter) checkMaintenance(
	ctx context.Context, target managed.Target, views []sink.View, checkpoints checkpoint.Set,
) error {
	// A shared listing is recent enough, since it began after the goals were set.
	listed, err, _ := w.listing.Do("", func() (any, error) { return w.ListTables(ctx) })
	tables := listed.(CapturedTables)
	if err := cmp.Or(err, tables.unanswered); err != nil {
		return err
	}
	if !tables.applied {
		// The views that a restore has taken are not missed until the control database has been recovered.
		if found, err := w.Control.Inspect(ctx, w.Shards); err == nil && found.Lost() {
			return blame.On("control database", found.Failures().Err())
		}
	}
	left := w.ViewChanges(ctx, target, views, tables).tables()
	for _, view := range views {
		// A view with a new key or Form is rebuilt as soon as all shards have that.
		_, reasons := w.Completeness(checkpoints, view)
		due := slices.ContainsFunc(reasons, sink.IsRekeyed) || IsReformed(target, view, views)
		if due && w.Describe(ctx, view.AllTables()).AgreedKey(ctx, target, view) != "" {
			left = append(left, view.Table)
		}
	}
	i := slices.IndexFunc(left, w.covers)
	if i < 0 {
		return nil
	}
	what := fmt.Sprintf("%s is following a migration of %s", target.Name(), left[i])
	failure, err := w.Control.Setting(ctx, control.MaintenanceError(KindOf(target)))
	if failure != "" {
		return w.stuck(left[i], what+", and has failed so far: "+failure)
	}
	return cmp.Or(err, errors.New(what))
}
