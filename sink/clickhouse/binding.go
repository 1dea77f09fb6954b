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
}

func (l *layout) bind(shape *schema.Table) *binding {
	b := &binding{shape: shape}
	for _, c := range l.columns {
		b.at = append(b.at, shape.Index(c.name))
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
	if at < 0 {
		v.add(&schema.Type{}, nil)
		return exact
	}
	return v.add(&b.shape.Columns[at].Type, row[at])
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
