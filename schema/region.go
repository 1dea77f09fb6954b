package schema

import (
	"cmp"
	"slices"
	"strings"
)

// A partitioned table's row key always includes its partition key. So a row's identity alone tells whether it lies
// within a partition's bounds, and a target can remove a partition's rows without having stored where they came from.

// Region is the rows that meet all of some bounds, one for each level of partitioning. With none, it is every row.
type Region []Bound

// Regions is the rows that are in any of some regions. With none, it is every row.
type Regions []Region

// Bound is a range or a list of a partition key's values, in Postgres text.
type Bound struct {
	Columns []BoundColumn `json:"columns"`
	// From is inclusive and To exclusive. Each is compared with as many of the columns as it has values, and is empty
	// for an open end.
	From []string `json:"from,omitempty"`
	To   []string `json:"to,omitempty"`
	// In, if set, lists the values of the one column.
	In []string `json:"in,omitempty"`
}

// BoundColumn is a column of a partition key.
type BoundColumn struct {
	Name string `json:"name"`
	// Type is its Type's Name.
	Type string `json:"type"`
	// Place is its index among the parts of an identity, as SplitKey gives them.
	Place int `json:"place"`
	// Renamed is set if the column has former names.
	Renamed bool `json:"renamed,omitempty"`
}

// IsInteger tells whether the column's values are whole numbers.
func (c BoundColumn) IsInteger() bool {
	return c.Type == "int8" || c.Type == "int4" || c.Type == "int2"
}

// IsTemporal tells whether the column's values are dates or timestamps.
func (c BoundColumn) IsTemporal() bool {
	return c.Type == "date" || c.Type == "timestamp" || c.Type == "timestamptz"
}

// CanEnd tells whether a range can end at a value. That takes an order which follows from the text alone, unlike a
// collation's.
func (c BoundColumn) CanEnd(value string) bool {
	if c.IsTemporal() {
		era := timeEra(value)
		return era != beforeChrist && era != after9999
	}
	return c.IsInteger() || c.Type == "uuid"
}

// Compare orders two values as Postgres does, if CanEnd holds for one of them.
func (c BoundColumn) Compare(a, b string) int {
	switch {
	case c.IsTemporal():
		return cmp.Or(cmp.Compare(timeEra(a), timeEra(b)), strings.Compare(a, b))
	case !c.IsInteger():
		return strings.Compare(a, b)
	}
	byMagnitude := cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	switch negativeA, negativeB := strings.HasPrefix(a, "-"), strings.HasPrefix(b, "-"); {
	case negativeA && negativeB:
		return -byMagnitude
	case negativeA:
		return -1
	case negativeB:
		return 1
	}
	return byMagnitude
}

// Within the years 1 to 9999, the text of times in UTC sorts as the times do.
const (
	minusInfinity = iota
	beforeChrist
	fourDigitYear
	after9999
	infinity
)

func timeEra(value string) int {
	switch {
	case value == "-infinity":
		return minusInfinity
	case value == "infinity":
		return infinity
	case strings.HasSuffix(value, " BC"):
		return beforeChrist
	case strings.IndexByte(value, '-') != len("2006"):
		return after9999
	}
	return fourDigitYear
}

// Holds tells whether the row with an identity is in the regions.
func (all Regions) Holds(identity string) bool {
	if len(all) == 0 {
		return true
	}
	parts := SplitKey(identity)
	return slices.ContainsFunc(all, func(region Region) bool {
		return !slices.ContainsFunc(region, func(b Bound) bool { return !b.holds(parts) })
	})
}

// holds is false for an identity with too few parts, which dates from before the table's key was changed.
func (b Bound) holds(parts []string) bool {
	values := make([]string, 0, 4)
	for _, c := range b.Columns {
		if c.Place < 0 || c.Place >= len(parts) {
			return false
		}
		values = append(values, parts[c.Place])
	}
	return b.has(values)
}

func (b Bound) has(values []string) bool {
	if b.In != nil {
		return len(values) > 0 && slices.Contains(b.In, values[0])
	}
	return b.compare(values, b.From) >= 0 && (len(b.To) == 0 || b.compare(values, b.To) < 0)
}

// compare orders two lists of the columns' values by as many as both have.
func (b Bound) compare(x, y []string) int {
	for i := range min(len(x), len(y), len(b.Columns)) {
		if order := b.Columns[i].Compare(x[i], y[i]); order != 0 {
			return order
		}
	}
	return 0
}

// Disjoint tells whether it is certain that no row meets both bounds.
func (b Bound) Disjoint(other Bound) bool {
	switch {
	case !b.sameColumns(other):
		return false
	case b.In != nil:
		return !slices.ContainsFunc(b.In, func(value string) bool { return other.has([]string{value}) })
	case other.In != nil:
		return other.Disjoint(b)
	}
	return b.endsBefore(other.From) || other.endsBefore(b.From)
}

func (b Bound) endsBefore(from []string) bool {
	// A shorter list stands for the least of the values that start with it.
	return len(b.To) > 0 && len(from) > 0 && cmp.Or(b.compare(b.To, from), len(b.To)-len(from)) <= 0
}

// Equal tells whether two bounds are written alike.
func (b Bound) Equal(other Bound) bool {
	return slices.Equal(b.Columns, other.Columns) && b.Same(other)
}

// Same is Equal whatever places the columns have.
func (b Bound) Same(other Bound) bool {
	return b.sameColumns(other) && slices.Equal(b.From, other.From) && slices.Equal(b.To, other.To) &&
		slices.Equal(b.In, other.In)
}

func (b Bound) sameColumns(other Bound) bool {
	return slices.EqualFunc(b.Columns, other.Columns, func(x, y BoundColumn) bool {
		return x.Name == y.Name && x.Type == y.Type
	})
}

// Equal tells whether two regions are written alike.
func (r Region) Equal(other Region) bool { return slices.EqualFunc(r, other, Bound.Equal) }

// Equal tells whether two lists of regions are written alike.
func (all Regions) Equal(other Regions) bool { return slices.EqualFunc(all, other, Region.Equal) }

// For returns the regions with each column's place in a table's identities. It drops the bounds on columns that the
// identity lacks or has with another type, so the result can hold more rows, and never fewer.
func (all Regions) For(t *Table) (placed Regions) {
	for _, region := range all {
		var kept Region
		for _, b := range region {
			b.Columns = slices.Clone(b.Columns)
			found := true
			for i, c := range b.Columns {
				n := slices.Index(t.identity, t.Index(c.Name))
				found = found && n >= 0 && t.Columns[t.identity[n]].Type.Name == c.Type
				b.Columns[i].Renamed = found && len(t.Columns[t.identity[n]].Former) > 0
				if t.Kind == Local {
					n++ // the shard comes first
				}
				b.Columns[i].Place = n
			}
			if found {
				kept = append(kept, b)
			}
		}
		if len(kept) == 0 {
			return nil
		}
		placed = append(placed, kept)
	}
	return placed
}
