package index

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Projection turns the rows of one shape into an index's keys and entries.
type Projection struct {
	*schema.Projection
	Index *Definition
	// The places in a row of the primary key's columns and of the included ones, which are -1 if the shape lacks them.
	primary, include []int
}

// Project binds the index to a shape. It fails if the shape lacks a column of the key.
func (d *Definition) Project(table *schema.Table) (*Projection, error) {
	columns, lacking := table.Project(slices.Concat(d.Columns, d.Include), d.Columns)
	if columns == nil {
		return nil, sink.CannotFollow(fmt.Sprintf("index %s is paused because table %s has no column %q: "+
			"put the column back, or change the index and run `shardstream rebuild gsi`",
			d.View.Name, table.Name, lacking))
	}
	p := &Projection{Projection: columns, Index: d, include: table.Places(d.Include)}
	// Places will not do here, as it may take a name for the former name of another column.
	for _, name := range table.PrimaryKey {
		p.primary = append(p.primary, table.Index(name))
	}
	return p, nil
}

func (p *Projection) appendRowKey(dst []byte, row schema.Row) []byte {
	var space [4][]byte
	return p.Index.appendKey(dst, p.AppendKey(space[:0], row))
}

// AppendStoredKey appends a row's key. It gives false unless the row has an entry in the definition's own store.
func (p *Projection) AppendStoredKey(dst []byte, row schema.Row) (_ []byte, stored bool) {
	if !p.Holds(row) {
		return dst, false
	}
	grown := p.appendRowKey(dst, row)
	return grown, p.Index.StoreOf(grown[len(dst):]) == p.Index.Store
}

// HasKey tells whether a row has an entry under a stored key, in whichever store.
func (p *Projection) HasKey(row schema.Row, key []byte) bool {
	return p.Holds(row) && bytes.Equal(p.appendRowKey(nil, row), key)
}
