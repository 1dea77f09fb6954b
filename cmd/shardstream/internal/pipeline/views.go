package pipeline

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// CapturedTables is the captured tables that exist on the shards, as far as the shards have answered.
type CapturedTables struct {
	// names is sorted.
	names []string
	// complete is set if every shard has answered. Only then is a table that is not listed known to be gone.
	complete bool
	// unanswered joins the errors of the shards that have not.
	unanswered error
}

// ListTables lists the tables that views have to follow. It lists none if the configuration has no patterns, since
// its tables then change only with setup, or if setup has applied another configuration, which decides in its place.
func (p *Pipeline) ListTables(ctx context.Context) (CapturedTables, error) {
	if !p.Config.HasPatterns() {
		return CapturedTables{}, nil
	}
	if applied, err := p.IsApplied(ctx); !applied {
		return CapturedTables{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	names, err := p.Shards.Tables(ctx, p.Config)
	return CapturedTables{names, err == nil, err}, nil
}

// ViewChanges is what a target's views need after tables that match a pattern have been created or dropped.
// The running pipeline makes these changes. Status and wait work them out for themselves, to report on them.
type ViewChanges struct {
	// Create has the tables that need a view.
	Create Shapes
	// Refused gives the reason for each table that needs a view and cannot have one.
	Refused map[string]error
	// Drop has the views of the tables that no shard has any more.
	Drop []sink.View
}

// ViewChanges compares the views that a target has with the tables that the shards have.
func (p *Pipeline) ViewChanges(
	ctx context.Context, target managed.Target, views []sink.View, tables CapturedTables,
) ViewChanges {
	var drop []sink.View
	served, named := map[string]bool{}, p.Config.NamedTables()
	for _, view := range views {
		served[view.Table] = served[view.Table] || view.Serving
		_, exists := slices.BinarySearch(tables.names, view.Table)
		if tables.complete && !exists && !slices.Contains(named, view.Table) {
			drop = append(drop, view)
		}
	}
	// A view that the configuration asks for by its table's exact name is left to setup.
	lacking := lists.Filter(tables.names, func(table string) bool {
		wanted, exact := target.Wanted(table)
		return !served[table] && len(wanted) > 0 && !exact
	})
	found := p.Describe(ctx, lacking)
	changes := ViewChanges{Create: found.Shapes, Refused: map[string]error{}, Drop: drop}
	for _, table := range lacking {
		err := found.problems[table]
		if len(found.Shapes[table]) > 0 {
			_, err = managed.Plan(ctx, target, Shapes{table: found.Shapes[table]})
		}
		if err != nil && ctx.Err() == nil {
			changes.Refused[table] = err
			delete(changes.Create, table)
		}
	}
	return changes
}

// tables names, in order, the tables whose views are yet to be created or dropped.
func (c ViewChanges) tables() []string {
	return lists.Union(lists.Keys(c.Create), lists.Map(c.Drop, func(view sink.View) string { return view.Table }))
}
