package setup

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// targetPlan is a target with the views that it has and those that the configuration asks for.
type targetPlan struct {
	*ServerPlan
	target           managed.Target
	recorded, wanted []sink.View
	// refused gives, for a table that the target cannot hold as it is, the reason.
	refused map[string]error
	// forms has the Form of each generation that any target of the plan's kind has.
	forms map[generationKey]string
}

// viewKey names a view across all targets of a kind. An index has the same generation in all of its stores.
type viewKey struct{ kind, name string }

func (t *targetPlan) key(view sink.View) viewKey {
	return viewKey{pipeline.KindOf(t.target), view.Name}
}

// readTargets starts a plan for each target, with the views that it has and those that it should have for these shapes.
// With nil shapes it only checks the servers.
func readTargets(ctx context.Context, targets []managed.Target, shapes pipeline.Shapes) []*targetPlan {
	plans := parallel.Map(targets, func(target managed.Target) *targetPlan {
		plan := &targetPlan{ServerPlan: newServerPlan(target.Name(), nil), target: target, refused: map[string]error{}}
		var err error
		if plan.Steps, err = target.Prepare(ctx); plan.failed(err) || shapes == nil {
			return plan
		}
		if plan.recorded, err = target.Views(ctx); len(plan.Steps) == 0 && plan.failed(err) {
			return plan
		}
		for _, table := range lists.Keys(shapes) {
			views, err := managed.Plan(ctx, target, pipeline.Shapes{table: shapes[table]})
			if ctx.Err() != nil && plan.failed(ctx.Err()) {
				break
			}
			plan.wanted = append(plan.wanted, views...)
			if err != nil {
				plan.refused[table] = err
			}
		}
		plan.refuseUnlikeTables()
		return plan
	})
	shareForms(plans)
	return plans
}

// reportRefusals reports the tables that the target cannot hold. One that the file asks for by its exact name blocks
// setup, unless its view was created under this same file: then the table has changed, and not the file.
func (t *targetPlan) reportRefusals(applied bool) {
	for _, table := range lists.Keys(t.refused) {
		switch _, exact := t.target.Wanted(table); {
		case applied && slices.ContainsFunc(t.recorded, func(view sink.View) bool { return view.Table == table }):
			t.problem("%v", t.refused[table])
		case exact:
			t.block("%v", t.refused[table])
		default:
			t.warn("table %s is left out: %v", table, t.refused[table])
		}
	}
}

// putBack reports the settings of the target's views that were changed by hand, and plans to undo that.
func (t *targetPlan) putBack(ctx context.Context) {
	if len(t.recorded) == 0 {
		return
	}
	found, steps, err := managed.Inspect(ctx, t.target)
	t.failed(err)
	for _, failure := range found {
		t.problem("%v", failure)
	}
	t.Steps = append(t.Steps, steps...)
}

// servingGenerations gives the generation that users read: the highest that any store serves.
func servingGenerations(plans []*targetPlan) map[viewKey]int {
	serving := map[viewKey]int{}
	for _, plan := range plans {
		for _, view := range plan.recorded {
			if key := plan.key(view); view.Serving {
				serving[key] = max(serving[key], view.Generation)
			}
		}
	}
	return serving
}

// planTargets adds each target's part to the plan: creating the views that it lacks, and dropping those that have left
// the configuration. A view whose definition has changed needs a rebuild, which blocks all but `rebuild` itself.
func (p planner) planTargets(ctx context.Context, all *Plan) {
	plans := readTargets(ctx, p.Targets, all.Shapes)
	applied, _ := p.IsApplied(ctx) // the control database's own plan reports an error
	serving, wanted, outdated := servingGenerations(plans), map[viewKey]bool{}, map[viewKey]bool{}
	for _, plan := range plans {
		for _, view := range plan.wanted {
			key := plan.key(view)
			wanted[key] = true
			if plan.isOutdated(view, serving[key]) {
				outdated[key] = true
				if !p.rebuilding {
					plan.block("%s is not as the configuration describes it: "+
						"run `shardstream rebuild %s`, which fills a new one beside it", view.Name, key.kind)
				}
			}
		}
	}
	for _, plan := range plans {
		all.Servers = append(all.Servers, plan.ServerPlan)
		plan.anticipate(ctx, all)
		plan.putBack(ctx)
		plan.recordKeying(all.captured)
		plan.reportRefusals(applied)
		for _, failure := range pipeline.LostViews(plan.target, plan.recorded) {
			plan.problem("%v", failure)
		}
		for _, view := range plan.wanted {
			if key := plan.key(view); !outdated[key] {
				plan.serve(view, max(1, serving[key]), all.Shapes[view.Table])
				plan.reform(view, serving[key], all.Shapes[view.Table])
			}
		}
		for _, view := range plan.recorded {
			// A view that the configuration still asks for is kept while its table is broken or missing.
			_, unusable := all.Unusable[view.Table]
			configured, _ := plan.target.Wanted(view.Table)
			if (unusable || plan.refused[view.Table] != nil) && slices.Contains(configured, view.Name) {
				continue
			}
			// An older generation is what an interrupted rebuild leaves; a newer one may be a rebuild under way.
			if key := plan.key(view); !wanted[key] || view.Generation < serving[key] {
				view.Serving = view.Serving && !wanted[key]
				plan.Steps = append(plan.Steps, plan.target.Drop(view)...)
			}
		}
	}
}

// isOutdated tells whether a generation of a wanted view has rows, and another definition.
func (t *targetPlan) isOutdated(wanted sink.View, generation int) bool {
	present, others := t.find(wanted, generation)
	return present != nil && !present.Lost && !canServeAs(*present, wanted) ||
		slices.ContainsFunc(others, func(other sink.View) bool { return !other.Lost })
}

// recordKeying stores the Keying of the views that were recorded without one. It is taken from the shapes that capture
// last saw, because the configuration that is being set up may change it.
func (t *targetPlan) recordKeying(captured pipeline.Shapes) {
	for i := range t.recorded {
		if view := &t.recorded[i]; view.Keying == nil && len(captured[view.Table]) > 0 {
			view.Keying = sink.KeyingOf(captured[view.Table])
			t.Steps = append(t.Steps, t.target.Update(*view)...)
		}
	}
}

// find gives a generation of a wanted view, or nil. others are the views of that name and generation whose tables it no
// longer has.
func (t *targetPlan) find(wanted sink.View, generation int) (present *sink.View, others []sink.View) {
	for i, view := range t.recorded {
		switch {
		case view.Name != wanted.Name || view.Generation != generation:
		case view.Table == wanted.Table:
			present = &t.recorded[i]
		case !slices.Contains(wanted.Tables, view.Table):
			others = append(others, view)
		}
	}
	return present, others
}

// ensure plans a generation of a view, unless the target has it with the same definition and with its data.
func (t *targetPlan) ensure(view sink.View, generation int, shapes []*schema.Table) sink.View {
	present, others := t.find(view, generation)
	for _, other := range others {
		t.Steps = append(t.Steps, t.target.Drop(other)...)
	}
	create := t.target.Create
	marker, _ := t.target.(managed.Marker)
	switch {
	case present == nil:
	case !canServeAs(*present, view), managed.NeedsReform(t.target, *present, view):
		t.Steps = append(t.Steps, t.target.Drop(*present)...)
	case present.Lost:
		view.Serving = present.Serving
		create = func(view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
			return marker.Replace(*present, view, shapes)
		}
	default:
		return *present
	}
	view = managed.NewGeneration(t.target, view, generation)
	steps, err := create(view, view.Selection.Shapes(shapes))
	t.failed(err)
	t.Steps = append(t.Steps, steps...)
	return view
}

// serve is ensure, and also plans to point users' queries at the view. A generation that exists keeps its Form.
func (t *targetPlan) serve(view sink.View, generation int, shapes []*schema.Table) {
	present, _ := t.find(view, generation)
	form, exists := t.forms[t.generationKey(view, generation)]
	if exists && (present == nil || canServeAs(*present, view)) {
		view.Form = form
	}
	view = t.ensure(view, generation, shapes)
	if !view.Serving {
		view.Serving = true
		t.Steps = append(t.Steps, t.target.Update(view)...)
	}
}

// canServeAs tells whether a recorded view still takes changes, and is defined as the configuration wants it.
// The specs are compared as values, since a store may reformat their JSON.
func canServeAs(recorded, wanted sink.View) bool {
	var has, wants any
	_, _ = json.Unmarshal(recorded.Spec, &has), json.Unmarshal(wanted.Spec, &wants) // an empty spec stays nil
	return !recorded.Frozen && slices.Equal(recorded.Columns, wanted.Columns) && reflect.DeepEqual(has, wants) &&
		reflect.DeepEqual(recorded.Selection, wanted.Selection)
}
