package daemon

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// idleInterval is the longest time between two passes. One also follows each change of a table's definition.
	idleInterval = 30 * time.Second
	// rebuildInterval is the time between passes while a rebuilt view is being filled.
	rebuildInterval = 250 * time.Millisecond
	retryInterval   = 3 * time.Second
	passTimeout     = 10 * time.Minute
	// lossGrace is how long a loss is left as it is, since it may be the first step of a restore.
	lossGrace = 2 * time.Second
)

// viewMaintainer does for one kind of target what an operator would do after a migration. It creates the views of a
// pattern's new tables, drops those of its dropped tables, and rebuilds the views of a table that has a new key.
// It also makes again what a target has lost, and marks the views of an earlier release.
//
// Each pass starts from what the servers hold, so any number of processes may run it, and crash at any step.
type viewMaintainer struct {
	*pipeline.Pipeline
	kind    string
	targets []managed.Target
	woken   chan struct{}
	// building gives, by the name of a view that is being rebuilt, the key that its next generation has.
	building map[string]string
	// recorded is the failure that was last stored in the control database, or "?" before the first pass has ended.
	recorded string
	// lostSince is when the passes began to find something lost, or zero. lossIsDue is set once lossGrace is over.
	lostSince time.Time
	lossIsDue bool
	// unapplied is set if the last pass found another configuration applied, or none, as after a restore.
	unapplied bool
}

func newViewMaintainer(p *pipeline.Pipeline, kind string) *viewMaintainer {
	return &viewMaintainer{
		Pipeline: p, kind: kind, targets: p.TargetsNamed(kind),
		woken: make(chan struct{}, 1), building: map[string]string{}, recorded: "?",
	}
}

func (m *viewMaintainer) wake() { retry.Wake(m.woken) }

func (m *viewMaintainer) run(ctx context.Context) {
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, passTimeout)
		err := m.pass(limited)
		m.report(limited, err)
		cancel()
		interval, woken := idleInterval, m.woken
		switch {
		case err != nil:
			interval, woken = retryInterval, nil
		case len(m.building) > 0 || m.inLossGrace():
			interval = rebuildInterval
		case m.unapplied:
			interval = retryInterval
		}
		select {
		case <-woken:
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
}

// taskError is the failure of a change to a target, as opposed to a failure to read a server.
type taskError struct{ error }

// report logs a pass's error, and keeps the last taskError in the control database, where status and wait find it.
// A pass that succeeds clears it. One that could not read a server says nothing about it, and leaves it alone.
func (m *viewMaintainer) report(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	failure := ""
	if err != nil {
		m.Log.Warn().Err(err).Str("target", m.kind).
			Msg("cannot bring the views in line with the tables; will try again")
		if _, changing := errors.AsType[taskError](err); !changing {
			return
		}
		failure = err.Error()
	}
	record := m.Control.SetSQL(control.MaintenanceError(m.kind), failure)
	if failure != m.recorded && pg.Exec(ctx, m.Control.Pool, record) == nil {
		m.recorded = failure
	}
}

// pass looks for tasks without the lock first, since most of the time there are none.
func (m *viewMaintainer) pass(ctx context.Context) error {
	if tasks, err := m.findTasks(ctx); err != nil || len(tasks) == 0 {
		return err
	}
	unlock, err := m.Control.LockViews(ctx)
	if err != nil {
		return blame.On("control database", err)
	}
	defer unlock()
	if applied, err := m.IsApplied(ctx); !applied {
		return err
	}
	tasks, err := m.findTasks(ctx)
	if err != nil {
		return err
	}
	for _, task := range tasks {
		err = errors.Join(err, task())
	}
	if err != nil {
		return taskError{err}
	}
	return nil
}

// findTasks lists what is to be done. The tasks do not depend on each other.
func (m *viewMaintainer) findTasks(ctx context.Context) (tasks []func() error, err error) {
	tables, err := m.ListTables(ctx)
	if err != nil {
		return nil, err
	}
	m.unapplied = !tables.Applied()
	var all []viewState
	var mending []func() error
	create, lost := pipeline.Shapes{}, false
	for _, target := range m.targets {
		views, checkpoints, err := pipeline.ReadTarget(ctx, target)
		if err != nil {
			return m.bookkeepingTasks(ctx, target, err)
		}
		changes := m.ViewChanges(ctx, target, views, tables)
		maps.Copy(create, changes.Create)
		lost = lost || len(changes.Lost) > 0
		for _, view := range changes.Drop {
			tasks = append(tasks, func() error {
				m.Log.Info().Str("target", target.Name()).Str("table", view.Table).
					Msg("dropping the view of a table that is gone")
				return managed.Run(ctx, target.Drop(view))
			})
		}
		marking := markTasks(ctx, target, views)
		mending = append(mending, marking...)
		if len(marking) > 0 {
			m.wake() // a view gets its Form once it has its marker
		}
		for _, view := range changes.Update {
			mending = append(mending, func() error { return managed.Run(ctx, target.Update(view)) })
		}
		for _, view := range views {
			complete, paused := m.Completeness(checkpoints, view)
			all = append(all, viewState{
				View: view, target: target, complete: complete, rekeyed: slices.ContainsFunc(paused, sink.IsRekeyed),
				reformed: pipeline.IsReformed(target, view, views),
			})
		}
	}
	m.noteLoss(lost)
	if len(create) > 0 && !m.inLossGrace() {
		mending = append(mending, func() error { return setup.CreateViews(ctx, m.targets, create, m.Log) })
	}
	// Marking records a view as it was read, so it comes before any task that changes one.
	return slices.Concat(mending, tasks, m.rebuildTasks(ctx, rebuildStates(all))), nil
}
