package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/schema"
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
	// applied is set if setup has applied this configuration, and so has made each view that it names.
	applied bool
}

// Applied tells whether setup has applied this configuration. Until then, no view is made or mended.
func (t CapturedTables) Applied() bool { return t.applied }

// ListTables lists the tables that views have to follow. It lists none if setup has applied another configuration,
// which decides in its place. Without patterns it asks no shard, since the tables then change only with setup.
func (p *Pipeline) ListTables(ctx context.Context) (CapturedTables, error) {
	applied, err := p.IsApplied(ctx)
	if !p.Config.HasPatterns() {
		// An outage of the control database holds up nothing but the mending of lost views.
		return CapturedTables{names: lists.Union(p.Config.NamedTables()), applied: applied}, nil
	}
	if !applied {
		return CapturedTables{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	names, err := p.Shards.Tables(ctx, p.Config)
	return CapturedTables{names, err == nil, err, true}, nil
}

// ViewChanges is what a target's views need after tables that match a pattern have been created or dropped, or
// after the target has lost some. The running pipeline makes these changes. Status and wait work them out for
// themselves, to report on them.
type ViewChanges struct {
	// Create has the tables that need a view.
	Create Shapes
	// Refused gives the reason for each table that needs a view and cannot have one.
	Refused map[string]error
	// Drop has the views of the tables that no shard has any more.
	Drop []sink.View
	// Lost has a failure for each view whose data or record is gone. Its table is in Create if it can have another.
	Lost precondition.Failures
	// Update has the views of the first release that only have to be recorded again, as they are here, with their Form.
	// Formless has a failure for each that has to be rebuilt instead.
	Update   []sink.View
	Formless precondition.Failures
}

// ViewChanges compares the views that a target has with the tables that the shards have.
func (p *Pipeline) ViewChanges(
	ctx context.Context, target managed.Target, views []sink.View, tables CapturedTables,
) ViewChanges {
	var drop []sink.View
	var lacking []string
	served, recorded, named := map[string]bool{}, map[[2]string]bool{}, p.Config.NamedTables()
	for _, view := range views {
		served[view.Table], recorded[[2]string{view.Name, view.Table}] = served[view.Table] || view.Serving, true
		_, exists := slices.BinarySearch(tables.names, view.Table)
		if tables.complete && !exists && !slices.Contains(named, view.Table) {
			drop = append(drop, view)
		} else if view.Lost && tables.applied {
			lacking = append(lacking, view.Table)
		}
	}
	// A view that the configuration asks for by its table's exact name was made by setup, so its record has been lost.
	unrecorded := map[string]string{}
	for _, table := range tables.names {
		wanted, exact := target.Wanted(table)
		for _, name := range wanted {
			if exact && !recorded[[2]string{name, table}] && tables.applied {
				lacking, unrecorded[table] = append(lacking, table), name
			} else if !exact && !served[table] && tables.applied {
				lacking = append(lacking, table)
			}
		}
	}
	lacking = lists.Union(lacking)
	found := p.Describe(ctx, lacking)
	changes := ViewChanges{
		Create: found.Shapes, Refused: map[string]error{}, Drop: drop, Lost: LostViews(target, views),
	}
	for _, table := range lacking {
		err := found.problems[table]
		if len(found.Shapes[table]) > 0 {
			var wanted []sink.View
			wanted, err = managed.Plan(ctx, target, Shapes{table: found.Shapes[table]})
			if _, exact := target.Wanted(table); len(wanted) > 0 && !exact && !served[table] {
				err = requireMasked(wanted[0], found.Shapes[table], views)
			}
		}
		if err != nil && ctx.Err() == nil {
			changes.Refused[table] = err
			delete(changes.Create, table)
		}
		changes.Lost.Add(precondition.TargetBookkeeping, unrecorded[table] != "" && changes.Create[table] != nil,
			"it has no record of "+unrecorded[table], mendFix, KindOf(target))
	}
	if tables.applied {
		p.addFormChanges(ctx, target, views, &changes)
	}
	return changes
}

// requireMasked keeps a pattern from taking up a new table that would show a column which the target masks in another.
// It may be a copy of that table, or the table itself under a new name.
func requireMasked(wanted sink.View, shapes []*schema.Table, others []sink.View) error {
	for _, other := range others {
		if column := other.Selection.Mask.Uncovered(wanted.Selection.Mask, shapes); column != "" {
			return fmt.Errorf("it has a column %q, which is masked in %s: give it a mask too, or none, "+
				"and run `shardstream setup`", column, other.Name)
		}
	}
	return nil
}

const mendFix = "a process with the %s role makes it again and fills it, and `shardstream setup` makes it too"

// LostViews gives a failure for each of a target's views whose data is lost.
func LostViews(target sink.Target, views []sink.View) (found precondition.Failures) {
	for _, view := range views {
		found.Add(precondition.TargetData, view.Lost,
			"the data of "+view.Name+" has been emptied, dropped or restored", mendFix, KindOf(target))
	}
	return found
}

// tables names, in order, the tables whose views are yet to be created, dropped or recorded again.
func (c ViewChanges) tables() []string {
	changed := lists.Map(slices.Concat(c.Drop, c.Update), func(view sink.View) string { return view.Table })
	return lists.Union(lists.Keys(c.Create), changed)
}
