package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// targetPlan is a target with the views that it has and those that the configuration asks for.
type targetPlan struct {
	*ServerPlan
	target           sink.Managed
	recorded, wanted []sink.View
}

// viewKey names an index across all of its stores, whose generations move together.
type viewKey struct{ kind, name string }

// survey reads each target. With nil shapes it only checks the servers.
func survey(ctx context.Context, targets []sink.Managed, shapes map[string][]*schema.Table) []*targetPlan {
	return each(targets, func(target sink.Managed) *targetPlan {
		plan := &targetPlan{ServerPlan: newServerPlan(target.Name()), target: target}
		var err error
		if plan.Steps, err = target.Prepare(ctx); plan.failed(err) || shapes == nil {
			return plan
		}
		if plan.recorded, err = target.Views(ctx); len(plan.Steps) == 0 && plan.failed(err) {
			return plan
		}
		plan.wanted, err = target.Plan(ctx, shapes)
		plan.failed(err)
		return plan
	})
}

// servingGenerations gives the generation that users read: the highest that any store serves.
func servingGenerations(plans []*targetPlan) map[viewKey]int {
	serving := map[viewKey]int{}
	for _, plan := range plans {
		for _, view := range plan.recorded {
			if key := (viewKey{kind(plan.target), view.Name}); view.Serving {
				serving[key] = max(serving[key], view.Generation)
			}
		}
	}
	return serving
}

func (p *Pipeline) planTargets(ctx context.Context, shapes map[string][]*schema.Table, rebuilding bool) []*ServerPlan {
	plans := survey(ctx, p.Targets, shapes)
	serving, wanted, outdated := servingGenerations(plans), map[viewKey]bool{}, map[viewKey]bool{}
	for _, plan := range plans {
		for _, view := range plan.wanted {
			key := viewKey{kind(plan.target), view.Name}
			wanted[key] = true
			if present := plan.find(view.Name, serving[key]); present != nil && (present.Frozen || !sameDefinition(*present, view)) {
				outdated[key] = true
				if !rebuilding {
					plan.problem("%s is not as the configuration describes it: run `shardstream rebuild %s`, which fills a new one beside it", view.Name, key.kind)
				}
			}
		}
	}
	var servers []*ServerPlan
	for _, plan := range plans {
		servers = append(servers, plan.ServerPlan)
		for _, view := range plan.wanted {
			if key := (viewKey{kind(plan.target), view.Name}); !outdated[key] {
				plan.serve(view, max(1, serving[key]), shapes[view.Table])
			}
		}
		for _, view := range plan.recorded {
			// An older generation is what an interrupted rebuild leaves; a newer one may be a rebuild under way.
			if key := (viewKey{kind(plan.target), view.Name}); !wanted[key] || view.Generation < serving[key] {
				view.Serving = view.Serving && !wanted[key]
				plan.Steps = append(plan.Steps, plan.target.Drop(view)...)
			}
		}
	}
	return servers
}

func (t *targetPlan) find(name string, generation int) *sink.View {
	if i := slices.IndexFunc(t.recorded, func(v sink.View) bool { return v.Name == name && v.Generation == generation }); i >= 0 {
		return &t.recorded[i]
	}
	return nil
}

// ensure plans a generation of a view, unless the target has it with the same definition.
func (t *targetPlan) ensure(view sink.View, generation int, shapes []*schema.Table) sink.View {
	if present := t.find(view.Name, generation); present != nil {
		if !present.Frozen && sameDefinition(*present, view) {
			return *present
		}
		t.Steps = append(t.Steps, t.target.Drop(*present)...)
	}
	view.Generation, view.Nonce = generation, strings.ToLower(rand.Text()[:10])
	steps, err := t.target.Create(view, shapes)
	t.failed(err)
	t.Steps = append(t.Steps, steps...)
	return view
}

func (t *targetPlan) serve(view sink.View, generation int, shapes []*schema.Table) {
	if view = t.ensure(view, generation, shapes); !view.Serving {
		view.Serving = true
		t.Steps = append(t.Steps, t.target.Update(view)...)
	}
}

// sameDefinition compares specs as values, since a store may reformat their JSON.
func sameDefinition(a, b sink.View) bool {
	var specA, specB any
	_, _ = json.Unmarshal(a.Spec, &specA), json.Unmarshal(b.Spec, &specB) // an empty spec stays nil
	return a.Table == b.Table && slices.Equal(a.Columns, b.Columns) && reflect.DeepEqual(specA, specB)
}
