package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// rebuildState is one table's views in all targets of a kind.
type rebuildState struct {
	// rekeyed is set if any is paused for a new key, and nextRekeyed if that is one of a next generation.
	rekeyed, nextRekeyed bool
	// next has the nonces of that generation, and loading is set while any of them lacks rows.
	next    map[string]bool
	loading bool
	// served counts the views that users read, and replaced those of them that have a next generation.
	served, replaced int
}

// viewStanding is a view with what its target's checkpoints say of it.
type viewStanding struct {
	sink.View
	complete, rekeyed bool
}

// rebuildStates is by table. An index's generation is the highest that any of its stores serves.
func rebuildStates(views []viewStanding) map[string]*rebuildState {
	states, serving := map[string]*rebuildState{}, map[string]int{}
	for _, view := range views {
		if view.Serving {
			serving[view.Name] = max(serving[view.Name], view.Generation)
		}
	}
	for _, view := range views {
		state := states[view.Table]
		if state == nil {
			state = &rebuildState{next: map[string]bool{}}
			states[view.Table] = state
		}
		state.rekeyed = state.rekeyed || view.rekeyed
		switch view.Generation {
		case serving[view.Name]:
			state.served++
		case serving[view.Name] + 1:
			state.replaced++
			state.next[view.Nonce] = true
			state.loading, state.nextRekeyed = state.loading || !view.complete, state.nextRekeyed || view.rekeyed
		}
	}
	return states
}

func (u *upkeep) rebuildWork(ctx context.Context, states map[string]*rebuildState) (work []func() error) {
	maps.DeleteFunc(u.building, func(table, _ string) bool { return states[table] == nil || len(states[table].next) == 0 })
	maps.DeleteFunc(states, func(table string, s *rebuildState) bool { return !s.rekeyed && u.building[table] == "" })
	if len(states) == 0 {
		return nil
	}
	tables := slices.Sorted(maps.Keys(states))
	found := u.describe(ctx, tables)
	for _, table := range tables {
		state, key := states[table], found.key(table)
		switch {
		case key == "":
		case state.replaced < state.served || state.nextRekeyed && u.building[table] != key:
			work = append(work, func() error { return u.startRebuild(ctx, table, found.shapes[table], key) })
		case state.loading:
			u.building[table] = key
		default:
			work = append(work, func() error { return u.finishRebuild(ctx, table, state.next) })
		}
	}
	return work
}

// startRebuild replaces any next generation, which may have been made for yet another key.
func (u *upkeep) startRebuild(ctx context.Context, table string, shapes []*schema.Table, key string) error {
	u.Log.Info().Str("target", u.kind).Str("table", table).Msg("rebuilding the views of a table that has a new key")
	_, err := createGeneration(ctx, u.targets, map[string][]*schema.Table{table: shapes}, generationRequest{
		picked: func(view sink.View) bool { return view.Table == table }, anew: true,
	})
	if err == nil {
		u.building[table] = key
	}
	return err
}

func (u *upkeep) finishRebuild(ctx context.Context, table string, nonces map[string]bool) error {
	for _, target := range u.targets {
		if err := target.Refresh(ctx); err != nil {
			return blame.On(target.Name(), err)
		}
	}
	u.Log.Info().Str("target", u.kind).Str("table", table).Msg("swapping in the rebuilt views")
	return swap(ctx, u.targets, func(view sink.View) bool { return nonces[view.Nonce] })
}
