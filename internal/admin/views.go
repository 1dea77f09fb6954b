package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// viewChanges is what a target's views need in order to match the tables that the shards have now.
// The running pipeline makes these changes, and status and wait work them out again to report on them.
type viewChanges struct {
	// shapes has the tables that need a view, and refused those that cannot have one, with the reason.
	shapes  map[string][]*schema.Table
	refused map[string]error
	// gone are the views of a pattern's tables that no shard has any more.
	gone []sink.View
}

// capturedTables is the tables that the shards have now, as far as they have answered.
type capturedTables struct {
	names []string
	// complete is set if all have, and unanswered is the error of those that have not.
	complete   bool
	unanswered error
}

// capturedTables gives none unless the file has patterns and is the one that setup applied. Only setup acts on another.
func (p *Pipeline) capturedTables(ctx context.Context) (capturedTables, error) {
	if !p.Config.HasPatterns() {
		return capturedTables{}, nil
	}
	if applied, err := p.isApplied(ctx); !applied {
		return capturedTables{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	names, err := p.Shards.Tables(ctx, p.Config)
	return capturedTables{names, err == nil, err}, nil
}

func (p *Pipeline) isApplied(ctx context.Context) (bool, error) {
	applied, err := p.Control.Setting(ctx, control.AppliedConfig)
	return applied == p.Config.Fingerprint(), blame.On("control database", err)
}

func (p *Pipeline) viewChanges(ctx context.Context, target managed.Target, views []sink.View, tables capturedTables) viewChanges {
	changes, served, named := viewChanges{}, map[string]bool{}, p.Config.NamedTables()
	for _, view := range views {
		served[view.Table] = served[view.Table] || view.Serving
		_, exists := slices.BinarySearch(tables.names, view.Table)
		if tables.complete && !exists && !slices.Contains(named, view.Table) {
			changes.gone = append(changes.gone, view)
		}
	}
	lacking := slices.DeleteFunc(slices.Clone(tables.names), func(table string) bool {
		return served[table] || !managed.Keeps(target, table) || p.names(target, table)
	})
	if len(lacking) == 0 {
		return changes
	}
	found := p.describe(ctx, lacking)
	changes.shapes, changes.refused = found.shapes, map[string]error{}
	for _, table := range lacking {
		err := found.problems[table]
		if len(found.shapes[table]) > 0 {
			_, err = managed.Plan(ctx, target, map[string][]*schema.Table{table: found.shapes[table]})
		}
		if err != nil && ctx.Err() == nil {
			changes.refused[table] = err
			delete(changes.shapes, table)
		}
	}
	return changes
}

// pending names the tables whose views the running pipeline has yet to create or drop.
func (c viewChanges) pending() []string {
	tables := slices.Collect(maps.Keys(c.shapes))
	for _, view := range c.gone {
		tables = appendNew(tables, view.Table)
	}
	slices.Sort(tables)
	return tables
}
