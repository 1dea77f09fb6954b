package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/control"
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
}

// viewKey names an index across all of its stores, whose generations move together.
type viewKey struct{ kind, name string }

// survey reads each target. With nil shapes it only checks the servers.
func survey(ctx context.Context, targets []managed.Target, shapes map[string][]*schema.Table) []*targetPlan {
	return each(targets, func(target managed.Target) *targetPlan {
		plan := &targetPlan{ServerPlan: newServerPlan(target.Name()), target: target, refused: map[string]error{}}
		var err error
		if plan.Steps, err = target.Prepare(ctx); plan.failed(err) || shapes == nil {
			return plan
		}
		if plan.recorded, err = target.Views(ctx); len(plan.Steps) == 0 && plan.failed(err) {
			return plan
		}
		for _, table := range slices.Sorted(maps.Keys(shapes)) {
			if !managed.Keeps(target, table) {
				continue
			}
			views, err := managed.Plan(ctx, target, map[string][]*schema.Table{table: shapes[table]})
			if ctx.Err() != nil && plan.failed(ctx.Err()) {
				break
			}
			plan.wanted = append(plan.wanted, views...)
			if err != nil {
				plan.refused[table] = err
			}
		}
		return plan
	})
}

// names tells whether the file has a table's exact name among those of a target.
func (p *Pipeline) names(target managed.Target, table string) (named bool) {
	_, named = target.Wanted(table)
	return named
}

// reportRefusals blocks setup for what the file asks by name, unless the same file has worked before.
func (p *Pipeline) reportRefusals(plan *targetPlan, applied bool) {
	for _, table := range slices.Sorted(maps.Keys(plan.refused)) {
		switch err := plan.refused[table]; {
		case slices.ContainsFunc(plan.recorded, func(view sink.View) bool { return view.Table == table }) && applied:
			plan.trouble("%v", err)
		case p.names(plan.target, table):
			plan.problem("%v", err)
		default:
			plan.warn("table %s is left out: %v", table, err)
		}
	}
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

func (p *Pipeline) planTargets(ctx context.Context, all *Plan, rebuilding bool) []*ServerPlan {
	shapes := all.shapes
	plans := survey(ctx, p.Targets, shapes)
	applied, _ := p.Control.Setting(ctx, control.AppliedConfig) // the control database's own plan reports an error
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
		plan.recordKeying(all.captured)
		p.reportRefusals(plan, applied == p.Config.Fingerprint())
		for _, view := range plan.wanted {
			if key := (viewKey{kind(plan.target), view.Name}); !outdated[key] {
				plan.serve(view, max(1, serving[key]), shapes[view.Table])
			}
		}
		for _, view := range plan.recorded {
			if _, unsure := all.unsure[view.Table]; (unsure || plan.refused[view.Table] != nil) && p.asksFor(plan.target, view) {
				continue
			}
			// An older generation is what an interrupted rebuild leaves; a newer one may be a rebuild under way.
			if key := (viewKey{kind(plan.target), view.Name}); !wanted[key] || view.Generation < serving[key] {
				view.Serving = view.Serving && !wanted[key]
				plan.Steps = append(plan.Steps, plan.target.Drop(view)...)
			}
		}
	}
	return servers
}

// asksFor tells whether the file still has a view, whatever the state of its table.
func (p *Pipeline) asksFor(target managed.Target, view sink.View) bool {
	wanted, _ := target.Wanted(view.Table)
	return slices.Contains(wanted, view.Name)
}

// recordKeying completes the views that were recorded with no Keying, before capture takes up a file that changes it.
func (t *targetPlan) recordKeying(captured map[string][]*schema.Table) {
	for i := range t.recorded {
		if view := &t.recorded[i]; view.Keying == nil && len(captured[view.Table]) > 0 {
			view.Keying = sink.KeyingOf(captured[view.Table])
			t.Steps = append(t.Steps, t.target.Update(*view)...)
		}
	}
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
