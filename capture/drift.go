package capture

import (
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// drift is what DDL did to a table's rows without leaving changes in the WAL, and so what targets need.
type drift struct {
	// gap, if set, is published. One that names no rows, columns or problem only announces the table's new shape.
	gap *schema.Gap
	// refresh asks for a backfill of the whole table, during which targets still count as complete.
	refresh    bool
	partitions partitionDrift
}

func (d drift) needsBackfill() bool {
	return d.refresh || d.gap != nil && (d.gap.Rows || len(d.gap.Columns) > 0)
}

// compare returns the drift between two states of a relation. The caller fills in the gap's table and keys.
// samples has those of the leaves that toSample lists, or fewer.
func compare(old, now source.Tracked, samples map[uint32]source.Sample) drift {
	gap := &schema.Gap{}
	switch a, b := old.Shape, now.Shape; {
	case now.Problem != "" && now.Problem == old.Problem:
		return drift{}
	case now.Problem != "":
		gap.Problem = now.Problem
		return drift{gap: gap}
	case b.OID == 0 && a != nil && a.OID == 0 && old.Problem == "":
		return drift{}
	case b.OID == 0:
		return drift{gap: gap, refresh: true}
	case a == nil || old.Problem != "" || a.OID != b.OID || a.Published != b.Published ||
		a.Kind != b.Kind || a.ShardKey != b.ShardKey || !slices.Equal(a.PrimaryKey, b.PrimaryKey) || keyLapsed(a, b):
		gap.Rows = true
		return drift{gap: gap}
	}
	leaves := newLeafChanges(old.Shape, now.Shape, samples)
	rewritten := leaves.tableRewritten()
	gap.Columns, gap.Renamed = compareColumns(old.Shape, now.Shape, rewritten)
	// Every view depends on the key columns, even if it does not list them. So a change to one affects whole rows.
	gap.Rows = slices.ContainsFunc(gap.Columns, now.Shape.IsKey)
	// A change of columns explains why every partition was rewritten. It could hide that one was unlogged too, so all
	// are read again, but no view waits for that.
	explained := rewritten && len(gap.Columns) > len(gap.Renamed)
	d := drift{refresh: explained && now.Shape.RelKind == "p", partitions: leaves.drift(explained)}
	if now.Shape.Kind == schema.PerSchema {
		// Its gaps are as narrow as the tenant.
		gap.Rows, d.refresh = gap.Rows || d.partitions.lacksRows(), d.refresh || len(d.partitions.replaced) > 0
	}
	if gap.Rows || now.Shape.Kind == schema.PerSchema {
		d.partitions = partitionDrift{}
	}
	if gap.Rows || len(gap.Columns) > 0 || version(old.Shape) != version(now.Shape) {
		d.gap = gap
	}
	return d
}

// keyLapsed tells whether every index that kept the row key unique was replaced between two surveys. Two rows may then
// have shared an identity for a while, and deleting one would have removed both from the targets.
func keyLapsed(old, now *source.Shape) bool {
	lasted := func(oid uint32) bool { return slices.Contains(now.KeyEnforcers, oid) }
	return len(old.KeyEnforcers) > 0 && !slices.ContainsFunc(old.KeyEnforcers, lasted)
}

// version returns the version of the shape's table, or "" if the shape cannot be published.
func version(shape *source.Shape) string {
	table, err := shape.Table()
	if err != nil {
		return ""
	}
	return table.Version()
}

// compareColumns returns the columns whose published values may now be wrong, under their present and former names.
// renamed is the part of that list whose values are right but were published under another name. Both can be empty for
// a change of shape, as when a nullable column is added.
func compareColumns(old, now *source.Shape, rewritten bool) (wrong, renamed []string) {
	for _, c := range old.Columns {
		if c.Captured() && !now.ColumnByNumber(c.Number).Captured() {
			wrong = append(append(wrong, c.Name), c.Former...)
		}
	}
	for _, c := range now.Columns {
		earlier, names := old.ColumnByNumber(c.Number), append([]string{c.Name}, c.Former...)
		// If the name belonged to another column before, a view that asks for it has been reading that other column.
		taken := old.Find(c.Name) != nil && old.Find(c.Name) != earlier
		switch {
		case !c.Captured():
			if taken {
				wrong = append(wrong, c.Name)
			}
		case earlier == nil:
			// A new column needs no backfill if it is NULL in every old row, and no values were published under its
			// name.
			if taken || c.HasMissingValue || rewritten || addedAndDroppedColumn(old, now) {
				wrong = append(wrong, c.Name)
			}
		case taken || !earlier.Captured() || changedValues(earlier, &c, rewritten):
			wrong = append(append(wrong, names...), earlier.Name)
		case earlier.Name != c.Name:
			renamed = append(renamed, names...)
		}
	}
	renamed = slices.DeleteFunc(renamed, func(name string) bool { return slices.Contains(wrong, name) })
	return lists.Union(wrong, renamed), renamed
}

func changedValues(old, now *source.Column, rewritten bool) bool {
	return !now.PrintsLike(old) || rewritten && old.Altered != now.Altered
}

// addedAndDroppedColumn tells whether a column was both added and dropped between two surveys. Its values may have been
// published under a name that a new column has now.
func addedAndDroppedColumn(old, now *source.Shape) bool {
	added := lists.Filter(now.Columns, func(c source.Column) bool { return int(c.Number) > old.LastNumber })
	return len(added) < now.LastNumber-old.LastNumber
}
