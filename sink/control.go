package sink

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// control acts on a control record that is not a duplicate. The offset is the record's.
func (f feed) control(ctx context.Context, control *schema.Control, offset int64) error {
	switch {
	case control.Begin != nil:
		return f.begin(ctx, control.Begin, offset)
	case control.BeginPartitions != nil:
		return f.beginPartitions(ctx, *control.BeginPartitions, offset)
	case control.Sweep != nil:
		f.sweep(control.Sweep.Backfill)
	case control.Truncate != nil:
		f.truncate(control.Truncate, offset)
	case control.Gap != nil:
		return f.gap(ctx, control.Gap, offset)
	}
	return nil
}

func (f feed) truncate(truncate *schema.Truncate, offset int64) {
	sweep := Sweep{Partition: f.id, Below: offset, Source: f.name}
	if !truncate.Absent {
		sweep.Commit, f.Truncated = f.Highest.Commit, f.Highest.Commit
	}
	for _, view := range f.views.ofTable(truncate.Table) {
		work := f.batch.work(view)
		work.Sweeps = append(work.Sweeps, sweep)
		if truncate.Absent {
			f.Forget(view.id)
		}
	}
	f.batch.reshaped = f.batch.reshaped || truncate.Absent
}

// begin opens a backfill for the views that it addresses, and remembers the offset that its sweep will go by.
// Capture cannot put that offset in the record: a retry stores the record twice, and only the first is accepted.
func (f feed) begin(ctx context.Context, begin *schema.Begin, offset int64) error {
	delete(f.Open, begin.Backfill)
	if !schema.Addresses(begin.Target, f.views.target.Name()) {
		return nil
	}
	fitting, err := f.fittingViews(ctx, begin.Table, begin.Schema)
	if err != nil {
		return err
	}
	backfill := &checkpoint.Backfill{Offset: offset, Table: begin.Table, Keys: begin.Keys, Moving: begin.Moving}
	for _, view := range fitting {
		if !begin.IfMissing || slices.Contains(f.Missing, view.id) || f.HasOldValues(view.id) {
			backfill.Views = append(backfill.Views, view.id)
		}
	}
	if len(backfill.Views) > 0 {
		f.Begin(begin.Backfill, backfill)
	}
	return nil
}

// beginPartitions is begin for a backfill of some partitions. A target that cannot sweep regions only takes its rows:
// if any have gone, a gap has had it ask for the whole table.
func (f feed) beginPartitions(ctx context.Context, begin schema.BeginPartitions, offset int64) error {
	delete(f.Open, begin.Backfill)
	fitting, err := f.fittingViews(ctx, begin.Table, begin.Schema)
	if len(fitting) > 0 {
		begin.Schema, begin.Adds = "", begin.Adds || !f.views.pace.SweepsRegions
		f.Begin(begin.Backfill, &checkpoint.Backfill{
			Offset: offset, Table: begin.Table, Partitions: &begin,
			Views: lists.Map(fitting, func(v *view) string { return v.id }),
		})
	}
	return err
}

// sweep closes a backfill. That of a move removes nothing, since only the shard knows which keys it covered.
func (f feed) sweep(id int64) {
	backfill := f.Open[id]
	switch {
	case backfill == nil:
	case backfill.Moving:
		delete(f.Open, id)
	case backfill.Partitions != nil && backfill.Partitions.Adds:
		f.Close(id)
	case f.views.pace.SweepsInSteps:
		f.End(id)
		f.mayHaveEnded = true
	default:
		for _, view := range backfill.Views {
			work := f.batch.work(f.views.byID[view])
			work.Sweeps = append(work.Sweeps, f.sweepOf(backfill))
		}
		f.Close(id)
	}
}

func (f feed) sweepOf(backfill *checkpoint.Backfill) Sweep {
	sweep := Sweep{Partition: f.id, Below: backfill.Offset, Source: f.name, Keys: backfill.Keys}
	if backfill.Partitions != nil {
		sweep.Regions = backfill.Partitions.Regions
	}
	return sweep
}

// gap marks incomplete the views that a change outside the WAL has affected.
func (f feed) gap(ctx context.Context, gap *schema.Gap, offset int64) error {
	f.batch.reshaped = true
	columns := gap.Columns
	if f.views.pace.FollowsRenames {
		renamed := func(column string) bool { return slices.Contains(gap.Renamed, column) }
		columns = slices.DeleteFunc(slices.Clone(columns), renamed)
	}
	for _, view := range f.views.ofTable(gap.Table) {
		affected := gap.Problem != "" || gap.Rows || view.usesAny(columns)
		switch {
		case !affected:
			f.ClearProblems(view.id, gap.Keys)
		case gap.Partitions != nil && f.views.pace.SweepsRegions:
			f.AddNarrowGap(view.id, checkpoint.NarrowGap{
				Offset: offset, Backfill: gap.Partitions.Backfill, Regions: gap.Partitions.Regions,
				Lacks: !gap.Partitions.Removal,
			})
		case gap.Problem == "" && !gap.Rows && !f.decides(view, columns):
			f.ClearProblems(view.id, gap.Keys)
			f.AddNarrowGap(view.id, checkpoint.NarrowGap{Offset: offset, Keys: gap.Keys})
		case len(gap.Keys) > 0:
			f.LoseTenants(view.id, gap.Keys, checkpoint.TenantGap{Offset: offset, Problem: gap.Problem})
		case gap.Problem != "":
			f.Pause(view.id, gap.Problem)
		default:
			f.Lose(view.id)
		}
	}
	if gap.Schema == "" || gap.Problem != "" {
		return nil
	}
	_, err := f.fittingViews(ctx, gap.Table, gap.Schema)
	return err
}

// decides tells whether any of the columns could decide which rows a view holds, or where.
func (f feed) decides(view *view, columns []string) bool {
	deciding := f.views.pace.Deciding
	return deciding == nil || slices.ContainsFunc(deciding(view.View), func(column string) bool {
		return slices.Contains(columns, column)
	})
}

// fittingViews gives the table's views that can hold its present shape, and pauses the others.
func (f feed) fittingViews(ctx context.Context, table, version string) (fitting []*view, err error) {
	for _, view := range f.views.ofTable(table) {
		shape, err := f.views.shape(ctx, []byte(version))
		if err != nil {
			return nil, err
		}
		if reason := shape.refusals[view]; reason != "" {
			f.batch.reshaped = true
			f.Pause(view.id, reason)
			continue
		}
		f.Resume(view.id)
		fitting = append(fitting, view)
	}
	return fitting, nil
}
