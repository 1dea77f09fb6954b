package daemon

import (
	"cmp"
	"context"
	"maps"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// rebuildState sums up one table's views in all targets of a kind. A view pauses when its table gets a new key, since
// its rows are stored under the old one. Only a next generation of the view can take the new rows.
type rebuildState struct {
	// rekeyed is set if any view is paused for a new key, and nextRekeyed if a view of the next generation is.
	rekeyed, nextRekeyed bool
	// next has the nonces of the next generation's views, and loading is set while any of them lacks rows.
	next    map[string]bool
	loading bool
	// served counts the views that users read, and replaced those of them that have a next generation.
	served, replaced int
}

// viewState is a view with what its target's checkpoints say of it.
type viewState struct {
	sink.View
	complete, rekeyed bool
}

// rebuildStates sums up the views by table. A view's serving generation is the highest that any target of the kind
// serves, since a swap may have been interrupted between two stores.
func rebuildStates(views []viewState) map[string]*rebuildState {
	states, serving := map[string]*rebuildState{}, map[string]int{}
	for _, view := range views {
		if view.Serving {
			serving[view.Name] = max(serving[view.Name], view.Generation)
		}
	}
	for _, view := range views {
		state := cmp.Or(states[view.Table], &rebuildState{next: map[string]bool{}})
		states[view.Table] = state
		state.rekeyed = state.rekeyed || view.rekeyed
		switch view.Generation {
		case serving[view.Name]:
			state.served++
		case serving[view.Name] + 1:
			state.replaced++
			state.next[view.Nonce] = true
			state.loading = state.loading || !view.complete
			state.nextRekeyed = state.nextRekeyed || view.rekeyed
		}
	}
	return states
}

// rebuildTasks gives the next step for each table that has a new key: to start its rebuild, or to swap once the new
// views are filled.
func (m *viewMaintainer) rebuildTasks(ctx context.Context, states map[string]*rebuildState) (tasks []func() error) {
	maps.DeleteFunc(m.building, func(table, _ string) bool {
		return states[table] == nil || len(states[table].next) == 0
	})
	maps.DeleteFunc(states, func(table string, s *rebuildState) bool { return !s.rekeyed && m.building[table] == "" })
	tables := lists.Keys(states)
	found := m.Describe(ctx, tables)
	for _, table := range tables {
		state, key := states[table], found.AgreedKey(table)
		switch {
		case key == "": // the migration has not reached every shard yet
		case state.replaced < state.served || state.nextRekeyed && m.building[table] != key:
			tasks = append(tasks, func() error { return m.startRebuild(ctx, table, found.Shapes[table], key) })
		case state.loading:
			m.building[table] = key
		default:
			tasks = append(tasks, func() error { return m.finishRebuild(ctx, table, state.next) })
		}
	}
	return tasks
}

// startRebuild replaces any next generation that exists, since the key may have changed again after that was created.
func (m *viewMaintainer) startRebuild(ctx context.Context, table string, shapes []*schema.Table, key string) error {
	m.Log.Info().Str("target", m.kind).Str("table", table).Msg("rebuilding the views of a table that has a new key")
	_, err := setup.CreateGeneration(ctx, m.targets, pipeline.Shapes{table: shapes}, setup.GenerationRequest{
		Picks: func(view sink.View) bool { return view.Table == table }, Replace: true,
	})
	if err == nil {
		m.building[table] = key
	}
	return err
}

func (m *viewMaintainer) finishRebuild(ctx context.Context, table string, nonces map[string]bool) error {
	for _, target := range m.targets {
		if err := target.Refresh(ctx); err != nil {
			return blame.On(target.Name(), err)
		}
	}
	m.Log.Info().Str("target", m.kind).Str("table", table).Msg("swapping in the rebuilt views")
	return setup.Swap(ctx, m.targets, func(view sink.View) bool { return nonces[view.Nonce] })
}
