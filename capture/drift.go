package capture

import (
	"slices"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// drift is what a change in the catalogue did to a table's rows without the WAL telling.
type drift struct {
	gap *schema.Gap
	// refresh asks for a backfill during which targets stay whole. A partition that left leaves them rows too many
	// and none too few. One that was rewritten is most likely unchanged, but may have been unlogged for a while.
	refresh bool
}

func (d drift) needsBackfill() bool {
	return d.refresh || d.gap != nil && (d.gap.Rows || len(d.gap.Columns) > 0)
}

func compare(old, now source.Tracked) drift {
	gap := &schema.Gap{Table: now.Name}
	switch a, b := old.Shape, now.Shape; {
	case now.Problem != "" && now.Problem == old.Problem:
		return drift{}
	case now.Problem != "":
		gap.Problem = now.Problem
		return drift{gap: gap}
	case a == nil || old.Problem != "" || a.OID != b.OID || a.Published != b.Published ||
		a.ShardKey != b.ShardKey || !slices.Equal(a.PrimaryKey, b.PrimaryKey):
		gap.Rows = true
		return drift{gap: gap}
	}
	attached, gone, rewritten := compareLeaves(old.Shape.Leaves, now.Shape.Leaves)
	d := drift{refresh: gone || rewritten && now.Shape.Kind == "p"}
	var reshaped bool
	gap.Columns, reshaped = compareColumns(old.Shape, now.Shape, rewritten)
	// Every view depends on the row's identity, though none lists it.
	gap.Rows = attached || slices.ContainsFunc(gap.Columns, func(c string) bool { return c == now.Shape.ShardKey || slices.Contains(now.Shape.PrimaryKey, c) })
	if gap.Rows || reshaped {
		d.gap = gap
	}
	return d
}

func compareLeaves(old, now []source.Leaf) (attached, gone, rewritten bool) {
	before := make(map[uint32]source.Leaf, len(old))
	for _, leaf := range old {
		before[leaf.OID] = leaf
	}
	for _, leaf := range now {
		earlier, known := before[leaf.OID]
		delete(before, leaf.OID)
		attached = attached || known && earlier.Attached != leaf.Attached || !known && !leaf.Born
		rewritten = rewritten || known && earlier.File != leaf.File
	}
	return attached, len(before) > 0, rewritten
}

// compareColumns lists the columns whose published values may now be wrong. A change of shape can leave them all right.
func compareColumns(old, now *source.Shape, rewritten bool) (wrong []string, reshaped bool) {
	for _, c := range old.Columns {
		if c.Captured() && !now.Column(c.Name).Captured() {
			wrong = append(wrong, c.Name)
		}
	}
	for _, c := range now.Columns {
		earlier := old.Column(c.Name)
		switch {
		case !c.Captured():
		case !earlier.Captured() || earlier.Number != c.Number:
			// Only a column that is new, and NULL in every old row, needs nothing.
			existed := earlier != nil || slices.ContainsFunc(old.Columns, func(o source.Column) bool { return o.Number == c.Number })
			if reshaped = true; existed || c.Filled || rewritten || cameAndWent(old, now) {
				wrong = append(wrong, c.Name)
			}
		case earlier.Type.Name != c.Type.Name || earlier.Type.Array != c.Type.Array, rewritten && earlier.Altered != c.Altered,
			slices.ContainsFunc(earlier.Labels, func(label string) bool { return !slices.Contains(c.Labels, label) }):
			wrong = append(wrong, c.Name)
		case earlier.Type != c.Type:
			reshaped = true
		}
	}
	return wrong, reshaped || len(wrong) > 0
}

// cameAndWent tells whether a column was added and dropped unseen. Its values may be out under a new column's name.
func cameAndWent(old, now *source.Shape) bool {
	added := 0
	for _, c := range now.Columns {
		if int(c.Number) > old.Numbered {
			added++
		}
	}
	return added < now.Numbered-old.Numbered
}
