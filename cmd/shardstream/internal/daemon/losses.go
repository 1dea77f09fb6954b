package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// noteLoss records whether a pass has found that a target has lost something.
func (m *viewMaintainer) noteLoss(lost bool) {
	if !lost {
		m.lostSince, m.lossIsDue = time.Time{}, false
		return
	}
	if m.lostSince.IsZero() {
		m.lostSince = time.Now()
	}
	m.lossIsDue = time.Since(m.lostSince) > lossGrace
}

// inLossGrace tells whether the last pass found a loss, and left it for a later one.
func (m *viewMaintainer) inLossGrace() bool { return !m.lostSince.IsZero() && !m.lossIsDue }

// bookkeepingTasks is for a target that could not be read. If that is for lack of its own tables, it gives the task
// that makes them. The next pass then finds the views missing.
func (m *viewMaintainer) bookkeepingTasks(
	ctx context.Context, target managed.Target, unread error,
) ([]func() error, error) {
	steps, err := target.Prepare(ctx)
	if applied, _ := m.IsApplied(ctx); !applied || len(steps) == 0 {
		return nil, blame.On(target.Name(), errors.Join(unread, err))
	}
	m.noteLoss(true)
	if m.inLossGrace() {
		return nil, nil
	}
	return []func() error{func() error {
		m.Log.Warn().Err(unread).Str("target", target.Name()).Msg("making the target's own tables again")
		defer m.wake()
		return blame.On(target.Name(), managed.Run(ctx, steps))
	}}, nil
}

// markTasks gives markers to the views that an earlier release made. It leaves out a generation that a swap has
// replaced, since recording that one again would serve it.
func markTasks(ctx context.Context, target managed.Target, views []sink.View) (tasks []func() error) {
	for _, view := range views {
		replaced := slices.ContainsFunc(views, func(other sink.View) bool {
			return other.Name == view.Name && other.Serving && other.Generation > view.Generation
		})
		if steps := managed.MarkSteps(target, view); len(steps) > 0 && !replaced {
			tasks = append(tasks, func() error { return blame.On(target.Name(), managed.Run(ctx, steps)) })
		}
	}
	return tasks
}
