package daemon

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// rebuildState sums up the views of one name in all targets of a kind. A view pauses when its table gets a new key, or
// its columns a new Form, since its rows are stored under the old one. Only a next generation can take the new rows.
type rebuildState struct {
	// example is one of the views, of the latest generation.
	example viewState
	// rekeyed is set if any view is paused for that, and nextRekeyed if a view of the next generation is.
	rekeyed, nextRekeyed bool
	// reformed is set if the next generation has another Form, as when setup has started it.
	reformed bool
	// next has the nonces of the next generation's views, and loading is set while any of them lacks rows.
	next    map[string]bool
	loading bool
	// served counts the views that users read, and replaced those of them that have a next generation.
	served, replaced int
}

// viewState is a view with its target, and what that target's checkpoints say of it.
type viewState struct {
	sink.View
	target                      managed.Target
	complete, rekeyed, reformed bool
}

// rebuildStates sums up the views by name. A view's serving generation is the highest that any target of the kind
// serves, since a swap may have been interrupted between two stores.
func rebuildStates(views []viewState) map[string]*rebuildState {
	states, serving := map[string]*rebuildState{}, map[string]int{}
	for _, view := range views {
		if view.Serving {
			serving[view.Name] = max(serving[view.Name], view.Generation)
		}
	}
	for _, view := range views {
		state := cmp.Or(states[view.Name], &rebuildState{example: view, next: map[string]bool{}})
		states[view.Name] = state
		state.rekeyed = state.rekeyed || view.rekeyed
		switch view.Generation {
		case serving[view.Name]:
			state.served++
		case serving[view.Name] + 1:
			state.example, state.replaced = view, state.replaced+1
			state.next[view.Nonce] = true
			state.loading = state.loading || !view.complete
			state.nextRekeyed, state.reformed = state.nextRekeyed || view.rekeyed, state.reformed || view.reformed
		}
	}
	return states
}

// rebuildTasks gives the next step for each view that has a new key or Form: to start its rebuild, or to swap once the
// new generation is filled.
func (m *viewMaintainer) rebuildTasks(ctx context.Context, states map[string]*rebuildState) (tasks []func() error) {
	maps.DeleteFunc(m.building, func(name, _ string) bool { return states[name] == nil || len(states[name].next) == 0 })
	maps.DeleteFunc(states, func(name string, s *rebuildState) bool {
		return !s.rekeyed && !s.reformed && m.building[name] == ""
	})
	names := lists.Keys(states)
	found := m.Describe(ctx, lists.Union(lists.FlatMap(names, func(name string) []string {
		return states[name].example.AllTables()
	})))
	for _, name := range names {
		state := states[name]
		switch key := found.AgreedKey(ctx, state.example.target, state.example.View); {
		case key == "": // the migration has not reached every shard yet
		case state.replaced < state.served || state.nextRekeyed && m.building[name] != key:
			tasks = append(tasks, func() error { return m.startRebuild(ctx, state.example.View, found.Shapes, key) })
		case state.loading:
			m.building[name] = key
		default:
			tasks = append(tasks, func() error { return m.finishRebuild(ctx, name, state.next) })
		}
	}
	return tasks
}

// startRebuild replaces any next generation that exists, since the key may have changed again after that was created.
func (m *viewMaintainer) startRebuild(ctx context.Context, old sink.View, all pipeline.Shapes, key string) error {
	m.Log.Info().Str("target", m.kind).Str("view", old.Name).Msg("rebuilding a view that has a new key")
	shapes := maps.Clone(all)
	maps.DeleteFunc(shapes, func(table string, _ []*schema.Table) bool {
		return !slices.Contains(old.AllTables(), table)
	})
	_, err := setup.CreateGeneration(ctx, m.targets, shapes, setup.GenerationRequest{
		Picks: func(view sink.View) bool { return view.Name == old.Name }, Replace: true,
	})
	if err == nil {
		m.building[old.Name] = key
	}
	return err
}

func (m *viewMaintainer) finishRebuild(ctx context.Context, name string, nonces map[string]bool) error {
	for _, target := range m.targets {
		if err := target.Refresh(ctx); err != nil {
			return blame.On(target.Name(), err)
		}
	}
	m.Log.Info().Str("target", m.kind).Str("view", name).Msg("swapping in the rebuilt view")
	return setup.Swap(ctx, m.targets, func(view sink.View) bool { return nonces[view.Nonce] })
}
