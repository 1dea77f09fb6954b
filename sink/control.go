package sink

import (
	"context"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// control acts on a control record that has a position of its own.
func (p *partition) control(ctx context.Context, source string, account *Account, control *schema.Control, offset int64) error {
	switch {
	case control.Begin != nil:
		return p.begin(ctx, account, control.Begin, offset)
	case control.Sweep != nil:
		p.sweep(source, account, control.Sweep.Backfill)
	case control.Truncate != nil:
		p.truncate(source, account, control.Truncate, offset)
	case control.Gap != nil:
		return p.gap(ctx, account, control.Gap, offset)
	}
	return nil
}

func (p *partition) truncate(source string, account *Account, truncate *schema.Truncate, offset int64) {
	for _, view := range p.views.of(truncate.Table) {
		work := p.batch.work(view)
		work.Sweeps = append(work.Sweeps, Sweep{Partition: p.id, Below: offset, Source: source})
		if truncate.Absent {
			account.forget(view.id)
		}
	}
	p.batch.reshaped = p.batch.reshaped || truncate.Absent
}

// Addresses tells whether a target's name is the one given, or one of its kind. An empty one addresses all.
func Addresses(given, target string) bool {
	return given == "" || given == target || strings.HasPrefix(target, given+".")
}

// begin remembers the offset at which this consumer accepted the record. The producer cannot know it:
// a begin that was retried is stored twice, and only the first is accepted.
func (p *partition) begin(ctx context.Context, account *Account, begin *schema.Begin, offset int64) error {
	delete(account.Open, begin.Backfill)
	if !Addresses(begin.Target, p.views.target.Name()) {
		return nil
	}
	able, err := p.able(ctx, account, begin.Table, begin.Schema)
	if err != nil {
		return err
	}
	open := &OpenBackfill{Offset: offset, Table: begin.Table, Keys: begin.Keys, Moving: begin.Moving}
	for _, view := range able {
		if !begin.IfMissing || slices.Contains(account.Missing, view.id) {
			open.Views = append(open.Views, view.id)
		}
	}
	if len(open.Views) > 0 {
		if account.Open == nil {
			account.Open = map[int64]*OpenBackfill{}
		}
		account.Open[begin.Backfill] = open
	}
	return nil
}

func (p *partition) sweep(source string, account *Account, backfill int64) {
	open := account.Open[backfill]
	if open == nil {
		return
	}
	if delete(account.Open, backfill); open.Moving {
		return
	}
	for _, id := range open.Views {
		work := p.batch.work(p.views.byID[id])
		work.Sweeps = append(work.Sweeps, Sweep{Partition: p.id, Below: open.Offset, Source: source, Keys: open.Keys})
		account.swept(id, open)
	}
}

func (p *partition) gap(ctx context.Context, account *Account, gap *schema.Gap, offset int64) error {
	p.batch.reshaped = true
	columns := gap.Columns
	if _, follows := p.views.target.(RenameFollower); follows {
		columns = slices.DeleteFunc(slices.Clone(columns), func(c string) bool { return slices.Contains(gap.Renamed, c) })
	}
	for _, view := range p.views.of(gap.Table) {
		uses := func(column string) bool { return len(view.Columns) == 0 || slices.Contains(view.Columns, column) }
		switch lost := gap.Problem != "" || gap.Rows || slices.ContainsFunc(columns, uses); {
		case !lost:
			account.clearProblems(view.id, gap.Keys)
		case len(gap.Keys) > 0:
			account.loseTenants(view.id, gap.Keys, TenantGap{Offset: offset, Problem: gap.Problem})
		case gap.Problem != "":
			account.pause(view.id, gap.Problem)
		default:
			account.lose(view.id)
		}
	}
	if gap.Schema == "" || gap.Problem != "" {
		return nil
	}
	_, err := p.able(ctx, account, gap.Table, gap.Schema)
	return err
}

// able gives the table's views that can hold its present shape, and pauses the others.
func (p *partition) able(ctx context.Context, account *Account, table, version string) (able []*view, err error) {
	for _, view := range p.views.of(table) {
		shape, err := p.views.shape(ctx, []byte(version))
		if err != nil {
			return nil, err
		}
		if reason := shape.refusals[view]; reason != "" {
			p.batch.reshaped = true
			account.pause(view.id, reason)
			continue
		}
		account.resume(view.id)
		able = append(able, view)
	}
	return able, nil
}
