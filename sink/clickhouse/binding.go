package clickhouse

import (
	"bytes"

	"github.com/shardstream/shardstream/schema"
)

// binding says where the rows of one shape have each of a layout's columns.
type binding struct {
	shape *schema.Table
	// at is a place in the row, or -1 if the shape lacks the column.
	at []int
	// local is the place of localName among the layout's columns, or -1. shard is its value for a local row.
	local int
	shard string
}

// bind takes the shard whose rows will come, which matters only for local rows.
func (l *layout) bind(shape *schema.Table, shard string) *binding {
	b := &binding{shape: shape, local: l.index(localName), shard: shard}
	for _, c := range l.columns {
		at := shape.Index(c.name)
		if c.key && !c.identity {
			at = shape.Find(c.name)
		}
		b.at = append(b.at, at)
	}
	return b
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

// same tells whether two rows agree in all that is stored.
func (b *binding) same(before, after schema.Row) bool {
	for _, at := range b.at {
		if at >= 0 && !bytes.Equal(before[at], after[at]) {
			return false
		}
	}
	return true
}

// refuses tells whether a value is changed too much for its row to be stored.
// A changed identity could be another row's, and a chosen type is the user's word that the values fit.
func (c *column) refuses(rule rules) bool {
	return c.identity && rule != exact || c.chosen && rule&(clamped|nulled) != 0
}
