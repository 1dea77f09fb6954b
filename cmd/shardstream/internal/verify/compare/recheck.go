package compare

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// A suspect must be wrong in two rounds, since a commit can reach the log a moment before queries see it, and DDL
	// leaves no record.
	confirmations = 2
	maxRounds     = 6
)

// recheck moves the suspects that are really wrong to their views' differences, and drops the others.
func (c *Comparison) recheck(ctx context.Context) error {
	for _, view := range suspected(c.Tables...) {
		for _, d := range view.suspects {
			d.confirmed = 0
		}
	}
	for n := 0; n < maxRounds && len(suspected(c.Tables...)) > 0; n++ {
		c.report("rechecking", float64(n)/maxRounds)
		// Writes to a copy of a reference table are not in the log, so only a pause lets the application finish them.
		isCopy := func(view *View) bool { return view.finding != nil }
		if n > 0 && slices.ContainsFunc(suspected(c.Tables...), isCopy) {
			if err := retry.Sleep(ctx, conflict.WriteGrace); err != nil {
				return err
			}
		}
		if err := c.round(ctx); err != nil {
			return err
		}
	}
	for _, view := range suspected(c.Tables...) {
		view.Busy, view.suspects = view.Busy+len(view.suspects), nil
	}
	return nil
}

// suspected lists the views that have suspects.
func suspected(tables ...*Table) []*View {
	return lists.Filter(lists.FlatMap(tables, (*Table).active), func(view *View) bool { return len(view.suspects) > 0 })
}

// shardRead is what the shards held of one table's suspects in one round.
type shardRead struct {
	expected map[*View]map[string]expectation
	// inconclusive has each suspect's identity. It is true if the row may have changed during this round.
	inconclusive map[string]bool
	// written has, for each view, the suspects whose items the log shows to have changed during this round.
	written map[*View]map[string]bool
}

// expectation is what one view should hold of one row.
type expectation struct {
	shard string
	items []managed.Item
}

// round reads the suspects from the shards, lets the views catch up, and reads them from the views. A row that has no
// record in the log from before the first read until after the last must be the same in both.
func (c *Comparison) round(ctx context.Context) error {
	tables := lists.Filter(c.Tables, func(t *Table) bool { return len(suspected(t)) > 0 })
	before, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	if err := c.refresh(ctx, tables); err != nil {
		return err
	}
	reads, err := c.look(ctx, tables, c.CatchUp)
	if err != nil {
		return err
	}
	if err := c.markWritten(ctx, before, reads); err != nil {
		return err
	}
	for _, t := range tables {
		for _, view := range suspected(t) {
			view.conclude(reads[t.Name])
		}
	}
	return nil
}

// look reads the tables' suspects from the shards, waits, and then judges what the views have.
func (c *Comparison) look(
	ctx context.Context, tables []*Table, wait func(context.Context, []*Table) error,
) (map[string]*shardRead, error) {
	reads := map[string]*shardRead{}
	for _, t := range tables {
		reads[t.Name] = &shardRead{
			expected: map[*View]map[string]expectation{}, inconclusive: map[string]bool{},
			written: map[*View]map[string]bool{},
		}
	}
	read := func(ctx context.Context, t *Table) error { return c.readShards(ctx, t, reads[t.Name]) }
	if err := Each(ctx, tables, read); err != nil {
		return nil, err
	}
	if err := wait(ctx, tables); err != nil {
		return nil, err
	}
	return reads, Each(ctx, tables, func(ctx context.Context, t *Table) error {
		for _, view := range suspected(t) {
			view.Err = view.judge(ctx, reads[t.Name].expected[view])
		}
		return nil
	})
}

// Suspected tells whether a recheck is waiting for the view to catch up.
func (v *View) Suspected() bool { return v.Err == nil && len(v.suspects) > 0 }

func (c *Comparison) readShards(ctx context.Context, t *Table, r *shardRead) error {
	views := suspected(t)
	for _, view := range views {
		r.expected[view], r.written[view] = map[string]expectation{}, map[string]bool{}
		for _, d := range view.suspects {
			r.inconclusive[d.Identity] = false
		}
	}
	expect := func(shard string, table *schema.Table, row schema.Row) {
		for _, view := range views {
			if items := view.expect(nil, table, row); len(items) > 0 {
				r.expected[view][items[0].Identity] = expectation{shard, items}
			}
		}
	}
	holders, err := c.locate(ctx, t, slices.Collect(maps.Keys(r.inconclusive)), expect)
	for identity := range r.inconclusive {
		// Such a conflict arose after the first pass, and is most likely a tenant on its way to another shard.
		r.inconclusive[identity] = inConflict(holders[identity])
	}
	return err
}

// judge fetches the suspects from the view and sets each one's Kind, which is empty if the view has it right.
func (v *View) judge(ctx context.Context, expected map[string]expectation) error {
	for batch := range slices.Chunk(v.suspects, fetchBatch) {
		var places []managed.Item
		for _, d := range batch {
			known := lists.Set(lists.Map(d.places, addressOf))
			d.places = append(d.places, lists.Filter(expected[d.Identity].items, func(item managed.Item) bool {
				return !known[addressOf(item)]
			})...)
			places = append(places, d.places...)
		}
		found, err := v.Auditor.Fetch(ctx, places)
		if err != nil {
			return err
		}
		stored := map[string][]managed.Item{}
		for item := range lists.Set(found) {
			stored[item.Identity] = append(stored[item.Identity], item)
		}
		for _, d := range batch {
			v.judgeRow(d, expected[d.Identity], stored[d.Identity])
		}
	}
	return nil
}

func (v *View) judgeRow(d *Difference, e expectation, stored []managed.Item) {
	digests := [2]uint64{digestOf(e.items), digestOf(stored)}
	// For a copy of a reference table, a changed digest is the only sign that the row is being written.
	if v.finding != nil && digests != d.digests {
		d.confirmed = 0
	}
	d.Shard, d.Stored, d.digests = e.shard, stored, digests
	switch exists := e.shard != ""; {
	case len(stored) == len(e.items) && digests[0] == digests[1]:
		d.Kind = ""
	case !exists:
		d.Kind = Extra
	case len(stored) == 0:
		d.Kind = Missing
	default:
		d.Kind = Changed
	}
}

// digestOf sums up a row's items in any order. It is 0 for none.
func digestOf(items []managed.Item) (sum uint64) {
	for _, item := range items {
		sum += item.Digest<<1 | 1
	}
	return sum
}

// conclude ends a round. It reports the suspects that are confirmed, and keeps those that need another round.
func (v *View) conclude(r *shardRead) {
	var remaining []*Difference
	for _, d := range v.suspects {
		d.confirmed++
		if r.inconclusive[d.Identity] || r.written[v][d.Identity] {
			d.confirmed = 0
		}
		switch {
		case d.Kind == "":
		case d.confirmed < confirmations:
			remaining = append(remaining, d)
		case v.finding != nil:
			v.finding.Add(d.Identity)
		case len(v.Differences) < MaxDifferences:
			v.Differences = append(v.Differences, d)
		default:
			v.Truncated, v.differing = true, nil
		}
	}
	v.suspects = remaining
}
