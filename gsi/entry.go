package gsi

import (
	"fmt"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// projection makes an index's entries from rows of one shape.
type projection struct {
	*definition
	// table may be bound to any shard, so identities must not come from it.
	table *schema.Table
	// The places of columns in a row. An included column that the shape lacks is -1.
	key, primary, include []int
}

func (d *definition) project(table *schema.Table) (*projection, error) {
	p := &projection{definition: d, table: table}
	for _, name := range d.Columns {
		if table.Find(name) < 0 {
			return nil, sink.CannotFollow(fmt.Sprintf(
				"index %s is paused because table %s has no column %q: put the column back, or change the index and run `shardstream rebuild gsi`",
				d.view.Name, table.Name, name))
		}
		p.key = append(p.key, table.Find(name))
	}
	for _, name := range table.PrimaryKey {
		p.primary = append(p.primary, table.Index(name))
	}
	for _, name := range d.Include {
		p.include = append(p.include, table.Find(name))
	}
	return p, nil
}

// appendRowKey gives false for a row with a NULL in its key, which has no entry.
func (p *projection) appendRowKey(dst []byte, row schema.Row) ([]byte, bool) {
	var space [4][]byte
	parts := space[:0]
	for _, i := range p.key {
		if row[i] == nil {
			return dst, false
		}
		parts = append(parts, p.table.Columns[i].Type.Text(row[i]))
	}
	return p.appendKey(dst, parts), true
}

// appendEntry appends what a match shows of a row, as the members of a JSON object.
func (p *projection) appendEntry(dst []byte, row schema.Row) []byte {
	dst = append(dst, `"shard_key":`...)
	if i := p.table.Identity()[0]; p.table.ShardKey != "" && !p.table.IsLocal(row) {
		dst = schema.AppendString(dst, p.table.Columns[i].Type.Text(row[i]))
	} else {
		dst = append(dst, "null"...)
	}
	dst = append(dst, `,"key":{`...)
	for n, i := range p.primary {
		c := &p.table.Columns[i]
		dst = schema.AppendString(appendMember(dst, n, c.Name), c.Type.Text(row[i]))
	}
	dst = append(dst, `},"include":{`...)
	for n, i := range p.include {
		if dst = appendMember(dst, n, p.Include[n]); i < 0 {
			dst = append(dst, "null"...)
		} else {
			dst = appendValue(dst, p.table.Columns[i].Type, row[i])
		}
	}
	return append(dst, '}')
}

func appendRow(dst []byte, table *schema.Table, row schema.Row) []byte {
	dst = append(dst, '{')
	for i, c := range table.Columns {
		dst = appendValue(appendMember(dst, i, c.Name), c.Type, row[i])
	}
	return append(dst, '}')
}

func appendMember(dst []byte, n int, name string) []byte {
	if n > 0 {
		dst = append(dst, ',')
	}
	return append(schema.AppendString(dst, name), ':')
}

// appendValue writes a value for applications: as in a record, except that a bigint is a string,
// which JavaScript cannot round, and JSON is not.
func appendValue(dst []byte, t schema.Type, value []byte) []byte {
	switch {
	case value == nil:
		return append(dst, "null"...)
	case schema.IsArray(value):
		dst = append(dst, '[')
		start := len(dst)
		for element := range schema.Elements(value) {
			if len(dst) > start {
				dst = append(dst, ',')
			}
			dst = appendValue(dst, t.Element(), element)
		}
		return append(dst, ']')
	case t.Array:
	case t.Name == "int8":
		return schema.AppendString(dst, value)
	case t.Name == "json", t.Name == "jsonb":
		return append(dst, t.Text(value)...)
	}
	return append(dst, value...)
}
