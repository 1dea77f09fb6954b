package setup

import (
	"cmp"
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// CreateViews gives the targets of one kind the views that they lack of these tables, serving at once, and replaces
// those whose data is lost. The configuration must be the one that setup applied.
// A table that fails does not keep the others from getting theirs.
func CreateViews(
	ctx context.Context, targets []managed.Target, shapes pipeline.Shapes, log zerolog.Logger,
) (failed error) {
	plans := readTargets(ctx, targets, shapes)
	serving, outdated := servingGenerations(plans), map[viewKey]bool{}
	for _, plan := range plans {
		// Which generation serves is only known once every target has answered.
		if err := plan.apply(ctx); err != nil {
			return err
		}
		for _, view := range plan.wanted {
			key := plan.key(view)
			outdated[key] = outdated[key] || plan.isOutdated(view, serving[key])
		}
	}
	for _, plan := range plans {
		for _, view := range plan.wanted {
			key := plan.key(view)
			plan.ServerPlan = newServerPlan(plan.Name, nil)
			// An outdated view waits for its rebuild, and a part with the new definition would not fit it.
			if !outdated[key] {
				plan.serve(view, max(1, serving[key]), shapes[view.Table])
			}
			plan.mendOtherGenerations(view, max(1, serving[key]), shapes)
			if len(plan.Steps) > 0 {
				log.Info().Str("target", plan.Name).Str("table", view.Table).
					Msg("creating a view that is new, or whose data is lost")
			}
			failed = errors.Join(failed, blame.On("table "+view.Table, plan.apply(ctx)))
		}
	}
	return failed
}

// RequireMended fails if a target has an alias or a setting that setup's steps have not put back.
func RequireMended(ctx context.Context, targets []managed.Target) (failed error) {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	for _, target := range targets {
		found, _, err := managed.Inspect(ctx, target)
		failed = errors.Join(failed, blame.On(target.Name(), cmp.Or(err, found.Err())))
	}
	return failed
}

// mendOtherGenerations replaces a lost generation that a rebuild is filling, and drops any other that is lost.
func (t *targetPlan) mendOtherGenerations(wanted sink.View, serving int, shapes pipeline.Shapes) {
	for _, view := range t.recorded {
		switch {
		case view.Name != wanted.Name, view.Table != wanted.Table, !view.Lost, view.Generation == serving:
		case view.Generation == serving+1:
			t.ensure(wanted, view.Generation, shapes[view.Table])
		default:
			view.Serving = false
			t.Steps = append(t.Steps, t.target.Drop(view)...)
		}
	}
}
