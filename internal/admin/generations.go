package admin

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// swapGrace lets the queries that began on the old generation finish.
const swapGrace = time.Second

// generationRequest says which views get a next generation. Frozen ones always do.
type generationRequest struct {
	picked func(sink.View) bool
	// anew drops a next generation that exists already, which would otherwise be filled further.
	anew bool
	// skip, if set, is told of each such view that cannot have one, with the target's reason if it has any.
	// Without it, that reason is an error.
	skip func(sink.View, error)
}

// createGeneration gives the nonces of the new views.
func createGeneration(
	ctx context.Context, targets []managed.Target, shapes map[string][]*schema.Table, request generationRequest,
) (map[string]bool, error) {
	plans := survey(ctx, targets, shapes)
	serving, frozen, building := servingGenerations(plans), map[string]bool{}, map[string]bool{}
	for _, plan := range plans {
		for _, view := range plan.recorded {
			frozen[view.Name] = frozen[view.Name] || view.Frozen
		}
	}
	var all Plan
	for _, plan := range plans {
		for _, view := range plan.recorded {
			switch refusal := plan.refused[view.Table]; {
			case !request.picked(view) && !view.Frozen, refusal == nil && len(shapes[view.Table]) > 0:
			case request.skip != nil:
				request.skip(view, refusal)
			default:
				plan.failed(refusal)
			}
		}
		for _, view := range plan.wanted {
			if !request.picked(view) && !frozen[view.Name] {
				continue
			}
			next := serving[viewKey{kind(plan.target), view.Name}] + 1
			if present := plan.find(view.Name, next); present != nil && request.anew {
				present.Frozen = true // which makes ensure replace it
			}
			building[plan.ensure(view, next, shapes[view.Table]).Nonce] = true
		}
		all.Servers = append(all.Servers, plan.ServerPlan)
	}
	return building, all.Apply(ctx, func() {})
}

// swap moves users' queries to the new views, and drops the generations before them.
func swap(ctx context.Context, targets []managed.Target, isNew func(sink.View) bool) error {
	generation, recorded := map[string]int{}, make([][]sink.View, len(targets))
	for i, target := range targets {
		var err error
		if recorded[i], err = target.Views(ctx); err != nil {
			return blame.On(target.Name(), err)
		}
		for _, view := range recorded[i] {
			if !isNew(view) {
				continue
			}
			view.Serving, generation[view.Name] = true, view.Generation
			if err := managed.Run(ctx, target.Update(view)); err != nil {
				return blame.On(target.Name(), err)
			}
		}
	}
	if err := retry.Sleep(ctx, swapGrace); err != nil {
		return err
	}
	for i, target := range targets {
		for _, view := range recorded[i] {
			if view.Generation >= generation[view.Name] {
				continue
			}
			view.Serving = false
			if err := managed.Run(ctx, target.Drop(view)); err != nil {
				return blame.On(target.Name(), err)
			}
		}
	}
	return nil
}
