package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// upkeepInterval is the longest time between two passes. One also follows each change of a table's definition.
	upkeepInterval = 30 * time.Second
	// upkeepPoll is the time between passes while a view is being filled, and upkeepRetry that after an error.
	upkeepPoll, upkeepRetry = 250 * time.Millisecond, 3 * time.Second
	upkeepTimeout           = 10 * time.Minute
)

// upkeep does for one kind of target what an operator would do after a migration: it creates the views of a
// pattern's new tables, drops those of its dropped tables, and rebuilds the views of a table that has a new key.
//
// Each pass starts from what the servers hold, so any number of processes may run it, and crash at any step.
type upkeep struct {
	*Pipeline
	kind    string
	targets []managed.Target
	woken   chan struct{}
	// building gives, for a table whose views are being rebuilt, the key that the new ones have.
	building map[string]string
}

func (p *Pipeline) newUpkeep(kind string) *upkeep {
	targets, _ := p.TargetsNamed(kind) // the caller has one of this kind
	return &upkeep{Pipeline: p, kind: kind, targets: targets, woken: make(chan struct{}, 1), building: map[string]string{}}
}

func (u *upkeep) wake() {
	retry.Wake(u.woken)
}

func (u *upkeep) run(ctx context.Context) {
	for reported := "?"; ctx.Err() == nil; {
		limited, cancel := context.WithTimeout(ctx, upkeepTimeout)
		err := u.pass(limited)
		reported = u.report(limited, err, reported)
		cancel()
		wait := upkeepInterval
		switch {
		case err != nil:
			_ = retry.Sleep(ctx, upkeepRetry) // the loop ends with the context
			continue
		case len(u.building) > 0:
			wait = upkeepPoll
		}
		select {
		case <-u.woken:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// stepError is a target's refusal of a change, as opposed to a server that cannot be read.
type stepError struct{ error }

// report leaves a failed step where status finds it, and gives what is stored there now.
func (u *upkeep) report(ctx context.Context, err error, stored string) string {
	if ctx.Err() != nil {
		return stored
	}
	message := ""
	if failed, ok := errors.AsType[stepError](err); ok {
		message = failed.Error()
	}
	if err != nil {
		u.Log.Warn().Err(err).Str("target", u.kind).Msg("cannot bring the views in line with the tables; will try again")
	}
	if message == stored || err != nil && message == "" {
		return stored
	}
	if _, err := u.Control.Pool.Exec(ctx, u.Control.SetSQL(control.UpkeepError(u.kind), message)); err != nil {
		return stored
	}
	return message
}

// pass looks without the lock first, since there is nothing to do most of the time.
func (u *upkeep) pass(ctx context.Context) error {
	if work, err := u.look(ctx); err != nil || len(work) == 0 {
		return err
	}
	unlock, err := u.Control.LockViews(ctx)
	if err != nil {
		return blame.On("control database", err)
	}
	defer unlock()
	if applied, err := u.isApplied(ctx); !applied {
		return err
	}
	work, err := u.look(ctx)
	if err != nil {
		return err
	}
	for _, do := range work {
		err = errors.Join(err, do())
	}
	if err != nil {
		return stepError{err}
	}
	return nil
}

// look lists what is to be done. The items do not depend on each other.
func (u *upkeep) look(ctx context.Context) (work []func() error, err error) {
	tables, err := u.capturedTables(ctx)
	if err != nil {
		return nil, err
	}
	var all []viewStanding
	for _, target := range u.targets {
		views, standing, err := readTarget(ctx, target)
		if err != nil {
			return nil, blame.On(target.Name(), err)
		}
		changes := u.viewChanges(ctx, target, views, tables)
		if len(changes.shapes) > 0 {
			work = append(work, func() error { return u.create(ctx, target, changes.shapes) })
		}
		for _, view := range changes.gone {
			work = append(work, func() error {
				u.Log.Info().Str("target", target.Name()).Str("table", view.Table).Msg("dropping the view of a table that is gone")
				return managed.Run(ctx, target.Drop(view))
			})
		}
		for _, view := range views {
			complete, paused := u.completeness(standing, view)
			all = append(all, viewStanding{view, complete, slices.ContainsFunc(paused, sink.IsRekeyed)})
		}
	}
	return append(work, u.rebuildWork(ctx, rebuildStates(all))...), nil
}

func (u *upkeep) create(ctx context.Context, target managed.Target, shapes map[string][]*schema.Table) (failed error) {
	plan := survey(ctx, []managed.Target{target}, shapes)[0]
	if err := plan.apply(ctx); err != nil {
		return err
	}
	for _, view := range plan.wanted {
		u.Log.Info().Str("target", target.Name()).Str("table", view.Table).Msg("creating the view of a new table")
		plan.ServerPlan = newServerPlan(plan.Name)
		plan.serve(view, 1, shapes[view.Table])
		if err := plan.apply(ctx); err != nil {
			failed = errors.Join(failed, fmt.Errorf("table %s: %w", view.Table, err))
		}
	}
	return failed
}
