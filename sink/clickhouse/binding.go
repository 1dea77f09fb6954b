package clickhouse

import (
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// binding maps each column of a storage table to its value in the rows of one shape.
type binding struct {
	shape *schema.Table
	// projection is that of the columns which the storage table has. They include all that the view asks for.
	projection *schema.Projection
	// at has, for each column of the storage table, its index in a row, or -1 if the shape lacks it.
	at []int
	// local is the index of the column localName in the storage table, or -1. shard is its value for a local row.
	local int
	shard string
}

// bind takes the shard whose rows will come, which matters only for local rows.
func (st *storageTable) bind(shape *schema.Table, shard string) *binding {
	projection, _ := shape.Project(namesOf(st.columns), nil)
	at := lists.Map(st.columns, func(c column) int {
		if c.key && !c.identity {
			return shape.Find(c.name) // a sort key keeps its stored name when the source's column is renamed
		}
		return shape.Index(c.name)
	})
	return &binding{shape: shape, projection: projection, at: at, local: st.index(localName), shard: shard}
}

func (b *binding) value(row schema.Row, column int) []byte {
	if b.at[column] < 0 {
		return nil
	}
	return row[b.at[column]]
}

// add appends a row's value for one column of the storage table.
func (b *binding) add(v *vector, row schema.Row, column int) rules {
	at := b.at[column]
	switch {
	case at >= 0:
		return v.add(&b.shape.Columns[at].Type, row[at])
	case column != b.local:
		v.add(&schema.Type{}, nil)
	case b.shape.IsLocal(row):
		v.addText(b.shard)
	default:
		v.addText("")
	}
	return exact
}

// refuses tells whether a row must become a dead letter because a value for this column needed these rules. An adjusted
// identity could collide with another row's, so it must be exact. A type that the user chose may round, but a value
// that is out of its range shows that the choice was wrong.
func (c *column) refuses(rule rules) bool {
	return c.identity && rule != exact || c.chosen && rule&(clamped|nulled) != 0
}
