package setup

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/sink/managed"
)

// anticipate plans what the target has to do before the shards change, ahead of every other server's steps.
func (t *targetPlan) anticipate(ctx context.Context, all *Plan) {
	target, anticipates := t.target.(managed.Anticipator)
	if !anticipates {
		return
	}
	ahead := newServerPlan(t.Name, nil)
	for _, view := range t.recorded {
		if !view.Lost {
			steps, err := target.Anticipate(ctx, view, view.Selection.Shapes(all.Shapes[view.Table]))
			t.failed(err)
			ahead.Steps = append(ahead.Steps, steps...)
		}
	}
	if len(ahead.Steps) > 0 {
		all.Servers = slices.Insert(all.Servers, 0, ahead)
	}
}
