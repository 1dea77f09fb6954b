package setup

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// swapGrace lets the queries that began on the old generation finish.
const swapGrace = time.Second

// GenerationRequest says which views get a next generation.
type GenerationRequest struct {
	// Picks chooses them. Frozen views always get one.
	Picks func(sink.View) bool
	// Replace drops a next generation that exists already. Without it, that one goes on being filled.
	Replace bool
	// Skip, if set, is told of each chosen view that cannot have a next generation. The error is the target's refusal,
	// or nil if the table has no usable shape. Without Skip, a refusal fails the request.
	Skip func(sink.View, error)
}

// CreateGeneration creates the next generation of some views beside the serving one, and gives that generation for
// each view's name. The new views are empty. The running consumers find them, and ask the shards to fill them.
func CreateGeneration(
	ctx context.Context, targets []managed.Target, shapes pipeline.Shapes, request GenerationRequest,
) (map[string]int, error) {
	plans := readTargets(ctx, targets, shapes)
	serving, frozen, building := servingGenerations(plans), map[string]bool{}, map[string]int{}
	for _, plan := range plans {
		for _, view := range plan.recorded {
			frozen[view.Name] = frozen[view.Name] || view.Frozen
		}
	}
	var all Plan
	for _, plan := range plans {
		for _, view := range plan.recorded {
			switch refusal := plan.refused[view.Table]; {
			case !request.Picks(view) && !view.Frozen, refusal == nil && len(shapes[view.Table]) > 0:
			case request.Skip != nil:
				request.Skip(view, refusal)
			default:
				plan.failed(refusal)
			}
		}
		for _, view := range plan.wanted {
			if !request.Picks(view) && !frozen[view.Name] {
				continue
			}
			next := serving[plan.key(view)] + 1
			if present, _ := plan.find(view, next); present != nil && request.Replace {
				present.Frozen = true // which makes ensure replace it
			}
			building[view.Name] = plan.ensure(view, next, shapes[view.Table]).Generation
		}
		all.Servers = append(all.Servers, plan.ServerPlan)
	}
	return building, all.Apply(ctx, pipeline.Unreported)
}

// Swap moves users' queries to the new views in all targets, and then drops the generations before them.
func Swap(ctx context.Context, targets []managed.Target, isNew func(sink.View) bool) error {
	generation, recorded := map[string]int{}, make([][]sink.View, len(targets))
	for i, target := range targets {
		var err error
		if recorded[i], err = target.Views(ctx); err != nil {
			return blame.On(target.Name(), err)
		}
		for _, view := range lists.Filter(recorded[i], isNew) {
			generation[view.Name] = view.Generation
			view.Serving = true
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
