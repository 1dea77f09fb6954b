// Package compare compares targets with the shards, and the shards with each other, while all of them keep changing.
// Start with Compare, in compare.go. It has three steps:
//
//  1. sum hashes the rows of both sides into buckets (buckets.go).
//  2. collect reads both sides again. The rows that differ, in buckets whose sums differ, become suspects.
//  3. recheck reports a suspect only if it still differs after the target has caught up, and the log shows
//     no change to it meanwhile (recheck.go).
//
// All tables go through each step together, so that they share the waits and the reads of the catalogue and the log.
//
// Walk, in walk.go, finds its suspects a slice at a time instead, for a comparison that lasts days, and rechecks them
// in the same way. Reread, in reread.go, mends what either has found.
package compare

import (
	"context"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// MaxDifferences is where the comparison of one view stops, to bound memory.
	MaxDifferences = 100_000
	// tablesAtOnce overlaps the round trips, which are most of what a small table costs.
	tablesAtOnce = 4
)

// Comparison is of some tables with the views that are derived from them.
type Comparison struct {
	Config *config.Config
	Kafka  *broker.Client
	Tables []*Table
	// Catalogues may hold the shards' catalogues already. If it is nil, Compare reads them.
	Catalogues Catalogues
	// Placement returns the current placement. A row on a shard that does not own it is a conflict, and so is an
	// identity that two shards hold.
	Placement func(context.Context) (*control.Placement, error)
	// Counts may be set in place of Placement. Only the rows for which it is true are then compared, and conflicts are
	// not looked for.
	Counts func(shard string, key []byte) bool
	// RowsPerSecond caps the reading of each shard and view. 0 is no cap.
	RowsPerSecond int
	// CatchUp returns once the tables' views have all that was committed before the call.
	// It sets Err in a table whose views cannot.
	CatchUp func(context.Context, []*Table) error
	// AwaitReplica is as in conflict.Fleet. It is needed for the Copies of a replicated table.
	AwaitReplica func(ctx context.Context, table string, captured, other *source.Shard) bool
	// Progress, if set, is called from several goroutines.
	Progress func(doing string, done float64)

	placement *control.Placement
	limiters  sync.Map
}

// Table is one table of a comparison, and its outcome.
type Table struct {
	Name string
	// Shards are those that the table is captured from, and Copies those that should have equal copies of it.
	Shards, Copies []*source.Shard
	// Keys narrows it to some shard keys, as Postgres prints them.
	Keys  []string
	Views []*View

	// Rows counts the table's rows in the first pass.
	Rows     int64
	Findings []conflict.Finding
	// Err is why the table could not be compared to the end. The other tables go on.
	Err error

	copies    []*View
	contested contested
}

// View is one copy of a table to compare with the shards, such as an index in a target, and the outcome.
type View struct {
	Target, Name string
	// Open is called again for each recheck, since a view follows its table's shapes. Auditor is its last result.
	Open    func(context.Context, []*schema.Table) (managed.Auditor, error)
	Auditor managed.Auditor

	// Cursor is where Walk starts, and is left where it stops. Expected counts the items that the rows which it has
	// read call for.
	Cursor   Cursor
	Expected int64

	Differences []*Difference
	// Truncated is set if there may be more than Differences.
	Truncated bool
	// Busy counts the rows that changed too often to be compared. Each change rewrites them in the target.
	Busy int
	// Err is why the view could not be compared to the end. The table's other views go on.
	Err error

	// rows counts its items in the last scan. differing lists the buckets whose rows have yet to be collected.
	rows      int64
	differing []uint32
	suspects  []*Difference
	// finding is set only for a copy of a reference table. Its differences are counted there, and not listed.
	finding *conflict.Finding
}

// expect appends what the view should hold for a row.
func (v *View) expect(items []managed.Item, table *schema.Table, row schema.Row) []managed.Item {
	return managed.AppendExpected(items, v.Auditor, table, row)
}

// Kind is how a row differs.
type Kind string

// A row is Missing from the view, Extra in it, or Changed.
const (
	Missing Kind = "missing"
	Extra   Kind = "extra"
	Changed Kind = "changed"
)

// Difference is a row that a view has wrong.
type Difference struct {
	Kind     Kind
	Identity string
	// Shard has the row, unless it is Extra.
	Shard string
	// Stored is what the view has.
	Stored []managed.Item

	// places has an item for each address at which the view has held the row, or should hold it.
	places []managed.Item
	// digests are the shard's and the view's at the last recheck, or 0 on a side that lacked the row.
	digests [2]uint64
	// confirmed counts the rechecks in a row that found it wrong.
	confirmed int
}

// Compare fills in the outcome of each table and view. A view that lags is judged correctly, but takes longer. Compare
// returns only the errors that concern all tables.
func Compare(ctx context.Context, c *Comparison) error {
	for _, t := range c.Tables {
		c.addCopies(t)
	}
	start := c.prepare
	if c.Catalogues == nil {
		c.Catalogues, start = Catalogues{}, c.refresh
	}
	if err := start(ctx, c.Tables); err != nil {
		return err
	}
	if err := Each(ctx, c.Tables, c.sum); err != nil {
		return err
	}
	if err := c.confirmConflicts(ctx); err != nil {
		return err
	}
	for pass := c.nextPass(); len(pass) > 0; pass = c.nextPass() {
		collect := func(ctx context.Context, t *Table) error { return c.collect(ctx, t, pass) }
		if err := Each(ctx, c.Tables, collect); err != nil {
			return err
		}
		if err := c.recheck(ctx); err != nil {
			return err
		}
	}
	for _, t := range c.Tables {
		t.reportCopies()
	}
	return nil
}

// Recheck drops the differences that are gone, as after a repair. A view that cannot be rechecked keeps all of its own.
func Recheck(ctx context.Context, c *Comparison) error {
	earlier := map[*View][]*Difference{}
	for _, t := range c.Tables {
		for _, view := range t.Views {
			earlier[view] = view.Differences
			view.suspects, view.Differences = slices.Clone(view.Differences), nil
		}
	}
	err := c.recheck(ctx)
	for _, t := range c.Tables {
		for _, view := range t.Views {
			if err != nil || t.Err != nil || view.Err != nil {
				view.Differences = earlier[view]
			}
		}
	}
	return err
}

// Failed tells whether the table, or any of its views, could not be compared.
func (t *Table) Failed() bool {
	return t.Err != nil || slices.ContainsFunc(t.Views, func(view *View) bool { return view.Err != nil })
}

// active lists the views and copies that have not failed.
func (t *Table) active() []*View {
	failed := func(view *View) bool { return t.Err != nil || view.Err != nil }
	return slices.DeleteFunc(slices.Concat(t.Views, t.copies), failed)
}

// Each runs a step for several tables at once, skipping those that have failed. An error is stored in its table, and
// does not stop the others. Each itself returns only the context's error.
func Each(ctx context.Context, tables []*Table, step func(context.Context, *Table) error) error {
	return parallel.Each(tables, tablesAtOnce, func(t *Table) error {
		if t.Err == nil && ctx.Err() == nil {
			t.Err = step(ctx, t)
		}
		return ctx.Err()
	})
}

func (c *Comparison) report(doing string, done float64) {
	if c.Progress != nil {
		c.Progress(doing, done)
	}
}
