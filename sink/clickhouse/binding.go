package clickhouse

import (
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// binding says where the rows of one shape have each of a layout's columns.
type binding struct {
	shape *schema.Table
	// projection is that of the columns which the storage table has. They include all that the view asks for.
	projection *schema.Projection
	// at is a place in the row, or -1 if the shape lacks the column.
	at []int
	// local is the place of localName among the layout's columns, or -1. shard is its value for a local row.
	local int
	shard string
}

// bind takes the shard whose rows will come, which matters only for local rows.
func (st *storageTable) bind(shape *schema.Table, shard string) *binding {
	projection, _ := shape.Project(namesOf(st.columns), nil)
	at := managed.Map(st.columns, func(c column) int {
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

// add appends a row's value of one of the layout's columns.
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

// refuses tells whether a value is changed too much for its row to be stored.
// A changed identity could be another row's, and a chosen type is the user's word that the values fit.
func (c *column) refuses(rule rules) bool {
	return c.identity && rule != exact || c.chosen && rule&(clamped|nulled) != 0
}
