package index

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Projection turns the rows of one shape into an index's keys and entries.
// Only HasKey tests the index's where: the consumer and verify have applied it before they come here.
type Projection struct {
	*schema.Projection
	Index *Definition
	// The places in a row of the primary key's columns, of the included ones, which are -1 if the shape lacks them, and
	// of those of the order.
	primary, include, order []int
	// each is the place in the key of the column that has each, or -1.
	each   int
	filter selection.Filter
}

// Project binds the index to a shape. It fails if the shape lacks a column that decides a row's entries, or if one of
// those compares in another way than when the index was made.
func (d *Definition) Project(table *schema.Table) (*Projection, error) {
	for _, name := range d.Deciding() {
		if table.Find(name) < 0 {
			return nil, sink.CannotFollow(fmt.Sprintf("index %s is paused because table %s has no column %q: "+
				"put the column back, or change the index and run `shardstream rebuild gsi`",
				d.View.Name, table.Name, name))
		}
	}
	filter, err := d.Where.Bind(table)
	if err == nil && d.Forms.Key != nil {
		var forms Forms
		if forms, err = d.FormsOf(table); err == nil && !forms.fit(d.Forms) {
			return nil, sink.Rekeyed(
				fmt.Sprintf("a column of index %s has a new type in table %s", d.View.Name, table.Name))
		}
	}
	if err != nil {
		return nil, sink.CannotFollow(fmt.Sprintf("index %s is paused because %v, and run `shardstream rebuild gsi`",
			d.View.Name, err))
	}
	p := &Projection{
		Index: d, include: table.Places(d.Include), order: table.Places(d.OrderBy), each: -1, filter: filter,
	}
	p.Projection, _ = table.Project(slices.Concat(d.KeyNames(), d.OrderBy, d.Include), d.KeyNames())
	// Places will not do here, as it may take a name for the former name of another column.
	for _, name := range table.PrimaryKey {
		p.primary = append(p.primary, table.Index(name))
	}
	for n, column := range d.Columns {
		if column.Each {
			p.each = n
		}
	}
	return p, nil
}

// Keys has the stored keys of one row's entries, sorted. Each ends in the sort key, if the index is ordered.
type Keys struct {
	List [][]byte
	// SortBytes is the length of that end, with its SortMark.
	SortBytes int

	// values is scratch space.
	values [][]byte
}

// StoredKeys replaces the keys by those of a row's entries in the definition's own store. It appends their bytes to an
// arena, and returns that. It fails with sink.CannotFollow.
func (p *Projection) StoredKeys(keys *Keys, arena []byte, row schema.Row) (_ []byte, err error) {
	return p.keysIn(p.Index.Store, keys, arena, row)
}

// keysIn is StoredKeys for one store, or for all if its name is empty.
func (p *Projection) keysIn(store string, keys *Keys, arena []byte, row schema.Row) ([]byte, error) {
	keys.List, keys.SortBytes = keys.List[:0], 0
	keys.values = p.appendValues(keys.values[:0], row)
	switch {
	case len(keys.values) == 0:
		return arena, nil
	case p.each < 0:
		return p.addKey(store, keys, arena, row)
	}
	return p.addElements(store, keys, arena, row), nil
}

// addKey adds the key whose values the keys have at present, if it belongs to the store.
func (p *Projection) addKey(store string, keys *Keys, arena []byte, row schema.Row) ([]byte, error) {
	key := p.Index.appendKey(arena, keys.values)
	if store != "" && p.Index.StoreOf(key[len(arena):]) != store {
		return arena, nil
	}
	grown, err := p.appendSortKey(key, row)
	keys.List, keys.SortBytes = append(keys.List, grown[len(arena):len(grown):len(grown)]), len(grown)-len(key)
	return grown, err
}

// addElements is addKey for each element of the array among the values.
func (p *Projection) addElements(store string, keys *Keys, arena []byte, row schema.Row) []byte {
	for element := range elementsOf(p.Table.Columns[p.Key[p.each]].Type, keys.values[p.each]) {
		keys.values[p.each] = element
		arena, _ = p.addKey(store, keys, arena, row) // only a sort key can fail, and there is none
	}
	slices.SortFunc(keys.List, bytes.Compare)
	keys.List = slices.CompactFunc(keys.List, bytes.Equal)
	return arena
}

// appendValues appends the printed values of a row's key. For a column with each, that is the whole array.
// It gives none if any is NULL or absent.
func (p *Projection) appendValues(values [][]byte, row schema.Row) [][]byte {
	if !p.Holds(row) {
		return values
	}
	values = p.AppendKey(values, row)
	for n := range values {
		if column := &p.Index.Columns[n]; len(column.Path) > 0 {
			values[n] = valueAt(values[n], column.Path, column.Each)
			if values[n] == nil {
				return values[:0]
			}
		}
	}
	return values
}

// appendSortKey appends SortMark and the row's sort key, if the index is ordered.
func (p *Projection) appendSortKey(dst []byte, row schema.Row) (_ []byte, err error) {
	if len(p.order) == 0 {
		return dst, nil
	}
	dst = append(dst, SortMark...)
	end := len(dst) + MaxSortBytes
	for n, i := range p.order {
		if row[i] == nil {
			dst = append(dst, isNull)
			continue
		}
		var known bool
		dst, known = p.Index.Forms.Order[n].AppendOrdered(append(dst, hasValue), p.Table.Columns[i].Type.Text(row[i]))
		if !known {
			err = sink.Rekeyed(fmt.Sprintf("index %s sorts by column %q, whose enum has a new label",
				p.Index.View.Name, p.Index.OrderBy[n]))
		}
	}
	for end < len(dst) && !utf8.RuneStart(dst[end]) {
		end--
	}
	return dst[:min(end, len(dst))], err
}

// HasKey tells whether a row has an entry under a stored key, in whichever store, and gives that entry's sort key.
func (p *Projection) HasKey(row schema.Row, key []byte) (sort string, has bool) {
	var keys Keys
	if p.filter.Holds(row) {
		_, _ = p.keysIn("", &keys, nil, row) // a label that is new sorts last
	}
	for _, own := range keys.List {
		if end := len(own) - keys.SortBytes; bytes.Equal(own[:end], key) {
			return string(bytes.TrimPrefix(own[end:], []byte(SortMark))), true
		}
	}
	return "", false
}
