package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func (w *waiter) awaitTarget(ctx context.Context, target managed.Target) error {
	logChecked := time.Now()
	return w.poll(ctx, func(ctx context.Context) error {
		views, standing, err := readTarget(ctx, target)
		if err != nil {
			return err
		}
		paused, err := w.reached(ctx, target, views, standing)
		if err == nil {
			w.mu.Lock()
			maps.Copy(w.paused, paused)
			w.mu.Unlock()
			return target.Refresh(ctx)
		}
		if time.Since(logChecked) > 2*time.Second {
			logChecked = time.Now()
			if _, lost := w.backlog(ctx, target, standing); errors.Is(lost, sink.ErrLogLost) {
				return hopeless{lost}
			}
		}
		return err
	})
}

// reached gives no error once the target has all that it can get without an operator.
func (w *waiter) reached(ctx context.Context, target managed.Target, views []sink.View, standing checkpoint.Set) (Paused, error) {
	for _, name := range w.Config.ShardNames() {
		if err := w.marks[name].reachedBy(target, standing, name); err != nil {
			return nil, err
		}
	}
	paused := Paused{}
	for _, view := range views {
		if !w.counts(view) {
			continue
		}
		complete, reasons := w.completeness(standing, view)
		passing := func(reason string) bool { return strings.HasSuffix(reason, source.AwaitingLock) }
		switch lasting := slices.DeleteFunc(slices.Clone(reasons), passing); {
		case view.Frozen:
			paused[view.Table] = fmt.Sprintf("%s takes no more changes: run `shardstream rebuild %s`", view.Name, kind(target))
		case len(lasting) > 0:
			paused[view.Table] = lasting[0]
		case len(reasons) > 0:
			return nil, w.stuck(view.Table, reasons[0])
		case !complete:
			return nil, pending{what: fmt.Sprintf("%s is loading %s", target.Name(), view.Name)}
		}
	}
	return paused, w.upkeepDone(ctx, target, views, paused)
}

func (w *waiter) counts(view sink.View) bool {
	if w.awaited.Views != nil {
		return w.awaited.Views(view)
	}
	return view.Serving && w.covers(view.Table)
}

// upkeepDone gives no error if the running pipeline has nothing left to do to the views that users read.
func (w *waiter) upkeepDone(ctx context.Context, target managed.Target, views []sink.View, paused Paused) error {
	if w.awaited.Views != nil {
		return nil
	}
	tables, err := w.capturedTables(ctx)
	if err != nil || tables.unanswered != nil {
		return cmp.Or(err, tables.unanswered)
	}
	left := w.viewChanges(ctx, target, views, tables).pending()
	for table, reason := range paused {
		if !sink.IsRekeyed(reason) {
			continue
		}
		if found := w.describe(ctx, []string{table}); found.key(table) != "" {
			left = append(left, table)
		}
	}
	left = slices.DeleteFunc(left, func(table string) bool { return !w.covers(table) })
	if len(left) == 0 {
		return nil
	}
	what := fmt.Sprintf("%s is following a migration of %s", target.Name(), left[0])
	failure, err := w.Control.Setting(ctx, control.UpkeepError(kind(target)))
	if failure != "" {
		return w.stuck(left[0], what+", and has failed so far: "+failure)
	}
	return cmp.Or[error](err, pending{what: what})
}

// completeness tells whether a view has all rows of every shard, and gives the reasons for which it is paused.
func (p *Pipeline) completeness(standing checkpoint.Set, view sink.View) (complete bool, paused []string) {
	complete = true
	for _, shard := range source.Of(p.Config, view.Table) {
		whole, reason := standing.Complete(view.ID(), shard)
		complete = complete && whole
		if reason != "" {
			paused = append(paused, reason)
		}
	}
	return complete, paused
}
