package schema

import (
	"bytes"
	"slices"
)

// Projection decides what one view holds for the rows of one shape: which rows have an entry, under what key,
// with which columns, and which updates leave the entry as it is.
//
// Every writer, verify and the lookups that read rows from shards ask it, so they cannot disagree about a row.
type Projection struct {
	// Table may be bound to any shard, so the identity of a local row must not come from it.
	Table *Table
	// Key has the places in a row of the secondary key's columns. A view that is keyed by identity has none.
	Key []int
	// Columns has the places of all columns that the view stores or depends on, in the table's order.
	// The identity's are always among them.
	Columns []int
}

// Project binds a view's column names to a shape. A name goes on naming its column after a rename.
//
// With no columns, the view stores all. A stored column that the shape lacks is left out, since a migration may not
// have reached this shard yet. If it lacks a column of the key, the result is nil, and lacking names that column.
func (t *Table) Project(columns, key []string) (_ *Projection, lacking string) {
	p := &Projection{Table: t, Key: t.Places(key)}
	if n := slices.Index(p.Key, -1); n >= 0 {
		return nil, key[n]
	}
	for i, column := range t.Columns {
		if len(columns) == 0 || column.Among(columns) || column.Among(key) || slices.Contains(t.identity, i) {
			p.Columns = append(p.Columns, i)
		}
	}
	return p, ""
}

// Places is Find for each of the names.
func (t *Table) Places(columns []string) (places []int) {
	for _, name := range columns {
		places = append(places, t.Find(name))
	}
	return places
}

// Holds tells whether the view has an entry for a row. The nil row that follows a delete has none,
// and neither has a row with a NULL in its key.
func (p *Projection) Holds(row Row) bool {
	for _, i := range p.Key {
		if row != nil && row[i] == nil {
			return false
		}
	}
	return row != nil
}

// AppendKey appends the Postgres text of each key column of a row that the view Holds.
func (p *Projection) AppendKey(parts [][]byte, row Row) [][]byte {
	for _, i := range p.Key {
		parts = append(parts, p.Table.Columns[i].Type.Text(row[i]))
	}
	return parts
}

// Same tells whether the two rows of an update are known to have the same entry.
// That is never known of a KeyOnly table, whose old row has only the identity.
func (p *Projection) Same(before, after Row) bool {
	for _, i := range p.Columns {
		if !bytes.Equal(before[i], after[i]) {
			return false
		}
	}
	return !p.Table.KeyOnly
}
