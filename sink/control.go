package sink

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
)

// control acts on a control record that has a position of its own.
func (p *partition) control(ctx context.Context, source string, from *checkpoint.Source, control *schema.Control, offset int64) error {
	switch {
	case control.Begin != nil:
		return p.begin(ctx, from, control.Begin, offset)
	case control.Sweep != nil:
		p.sweep(source, from, control.Sweep.Backfill)
	case control.Truncate != nil:
		p.truncate(source, from, control.Truncate, offset)
	case control.Gap != nil:
		return p.gap(ctx, from, control.Gap, offset)
	}
	return nil
}

func (p *partition) truncate(source string, from *checkpoint.Source, truncate *schema.Truncate, offset int64) {
	for _, view := range p.views.of(truncate.Table) {
		work := p.batch.work(view)
		work.Sweeps = append(work.Sweeps, Sweep{Partition: p.id, Below: offset, Source: source})
		if truncate.Absent {
			from.Forget(view.id)
		}
	}
	p.batch.reshaped = p.batch.reshaped || truncate.Absent
}

// begin remembers the offset at which this consumer accepted the record. The producer cannot know it:
// a begin that was retried is stored twice, and only the first is accepted.
func (p *partition) begin(ctx context.Context, from *checkpoint.Source, begin *schema.Begin, offset int64) error {
	delete(from.Open, begin.Backfill)
	if !schema.Addresses(begin.Target, p.views.target.Name()) {
		return nil
	}
	able, err := p.able(ctx, from, begin.Table, begin.Schema)
	if err != nil {
		return err
	}
	open := &checkpoint.Backfill{Offset: offset, Table: begin.Table, Keys: begin.Keys, Moving: begin.Moving}
	for _, view := range able {
		if !begin.IfMissing || slices.Contains(from.Missing, view.id) {
			open.Views = append(open.Views, view.id)
		}
	}
	if len(open.Views) > 0 {
		from.Begin(begin.Backfill, open)
	}
	return nil
}

func (p *partition) sweep(source string, from *checkpoint.Source, backfill int64) {
	open := from.Open[backfill]
	if open == nil {
		return
	}
	delete(from.Open, backfill)
	if open.Moving {
		return
	}
	for _, id := range open.Views {
		work := p.batch.work(p.views.byID[id])
		work.Sweeps = append(work.Sweeps, Sweep{Partition: p.id, Below: open.Offset, Source: source, Keys: open.Keys})
		from.Swept(id, open)
	}
}

func (p *partition) gap(ctx context.Context, from *checkpoint.Source, gap *schema.Gap, offset int64) error {
	p.batch.reshaped = true
	columns := gap.Columns
	if p.views.pace.FollowsRenames {
		columns = slices.DeleteFunc(slices.Clone(columns), func(c string) bool { return slices.Contains(gap.Renamed, c) })
	}
	for _, view := range p.views.of(gap.Table) {
		uses := func(column string) bool { return len(view.Columns) == 0 || slices.Contains(view.Columns, column) }
		switch lost := gap.Problem != "" || gap.Rows || slices.ContainsFunc(columns, uses); {
		case !lost:
			from.ClearProblems(view.id, gap.Keys)
		case len(gap.Keys) > 0:
			from.LoseTenants(view.id, gap.Keys, checkpoint.TenantGap{Offset: offset, Problem: gap.Problem})
		case gap.Problem != "":
			from.Pause(view.id, gap.Problem)
		default:
			from.Lose(view.id)
		}
	}
	if gap.Schema == "" || gap.Problem != "" {
		return nil
	}
	_, err := p.able(ctx, from, gap.Table, gap.Schema)
	return err
}

// able gives the table's views that can hold its present shape, and pauses the others.
func (p *partition) able(ctx context.Context, from *checkpoint.Source, table, version string) (able []*view, err error) {
	for _, view := range p.views.of(table) {
		shape, err := p.views.shape(ctx, []byte(version))
		if err != nil {
			return nil, err
		}
		if reason := shape.refusals[view]; reason != "" {
			p.batch.reshaped = true
			from.Pause(view.id, reason)
			continue
		}
		from.Resume(view.id)
		able = append(able, view)
	}
	return able, nil
}
