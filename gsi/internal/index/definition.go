// Package index defines what a global secondary index holds: the stored form of a key, the store that it belongs to,
// and the entries that a row has. The writer, verify and lookups all use it, so they agree on each of those.
//
// Read definition.go first, then projection.go for the way from a row to its entries. key.go has the way from a
// caller's key, forms.go how values compare, and position.go the order of a key's entries.
package index

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink"
)

// Spec is an index as a store records it for one table. Writers and lookups both work from this record and not from
// their own configuration files, which may differ, so they cannot disagree on a key's form or its store.
type Spec struct {
	// IndexPart is that of the view's table. Its own Table is empty.
	config.IndexPart
	Normalize []string `json:"normalize,omitempty"`
	Unique    bool     `json:"unique,omitempty"`
	// From has the parts of all tables, if the configuration lists them under from.
	From []config.IndexPart `json:"from,omitempty"`
	// Store is the one that holds this record, out of all the Stores that the index is spread over.
	Store  string   `json:"store"`
	Stores []string `json:"stores"`
}

// SpecOf gives the Spec of a configured index for one of its tables, without its stores.
func SpecOf(index config.Index, table string) Spec {
	spec := Spec{Normalize: slices.Sorted(slices.Values(index.Normalize)), Unique: index.Unique}
	if len(index.From) > 0 {
		spec.From = index.Parts()
	}
	spec.IndexPart = partOf(index.Parts(), table)
	return spec
}

func partOf(parts []config.IndexPart, table string) config.IndexPart {
	part := parts[slices.IndexFunc(parts, func(part config.IndexPart) bool { return part.Table == table })]
	part.Table = ""
	return part
}

// Definition is one generation of an index, for one of its tables. It never changes, so the flags of its View may be
// out of date.
type Definition struct {
	Spec
	View sink.View
	// Forms has none for an index of the first release, which compares the printed text of any type.
	Forms Forms

	ring        *placement.Ring
	normalizers normalizers
	// keying is equal for definitions that give every key the same stored form and the same store.
	keying string
}

// New gives a definition that can make keys and entries, but cannot tell a key's store.
func New(view sink.View, spec Spec, forms Forms) *Definition {
	d := &Definition{Spec: spec, View: view, Forms: forms, normalizers: normalizersOf(spec.Normalize)}
	if forms.KeepText() {
		forms = Forms{}
	}
	keying, _ := json.Marshal([]any{d.Parts(), spec.Normalize, spec.Stores, spec.Unique, forms}) // strings cannot fail
	d.keying = string(keying)
	return d
}

// Parse gives the definition that a store has recorded in a view.
func Parse(view sink.View) (d *Definition, err error) {
	var spec Spec
	if err := json.Unmarshal(view.Spec, &spec); err != nil {
		return nil, fmt.Errorf("index %s: %w", view.Name, err)
	}
	forms, err := parseForms(view.Form)
	if err == nil &&
		(forms.Key != nil && len(forms.Key) != len(spec.Columns) || len(forms.Order) != len(spec.OrderBy)) {
		err = errors.New("its record is damaged: remove it from the file, run `shardstream setup`, and add it again")
	}
	if err != nil {
		return nil, fmt.Errorf("index %s: %w", view.Name, err)
	}
	d = New(view, spec, forms)
	d.ring, err = placement.NewRing(placement.RingSpec{}, d.Stores)
	return d, err
}

// Parts has what the index takes from each of its tables, sorted by table.
func (d *Definition) Parts() []config.IndexPart {
	if len(d.From) > 0 {
		return d.From
	}
	own := d.IndexPart
	own.Table = d.View.Table
	return []config.IndexPart{own}
}

// Tables lists those of the Parts.
func (d *Definition) Tables() []string {
	return lists.Map(d.Parts(), func(part config.IndexPart) string { return part.Table })
}

// For gives the definition for one of the Tables. The empty name stands for the view's own.
func (d *Definition) For(table string) *Definition {
	if table == "" || table == d.View.Table {
		return d
	}
	other := *d
	other.View.Table, other.IndexPart = table, partOf(d.From, table)
	return &other
}

// WithForms gives a definition that makes keys and entries under other forms.
func (d *Definition) WithForms(forms Forms) *Definition {
	other := *d
	other.Forms = forms
	return &other
}

// HasClaims tells whether this table's part keeps the claims of the whole index. In a unique index, the first does.
func (d *Definition) HasClaims() bool {
	return d.Unique && (len(d.From) == 0 || d.From[0].Table == d.View.Table)
}

// SameGeneration tells whether two definitions of an index, of any stores and tables, are parts of one generation.
// The numbers alone cannot tell, since they start again when an index is removed and added back.
func (d *Definition) SameGeneration(other *Definition) bool {
	return d.View.Generation == other.View.Generation && d.keying == other.keying
}

// NewerThan compares the generations of two definitions of an index. Every definition is newer than nil.
func (d *Definition) NewerThan(other *Definition) bool {
	return other == nil || d.View.Generation > other.View.Generation
}

// StoreOf names the store that holds a stored key.
func (d *Definition) StoreOf(key []byte) string {
	if len(d.Stores) == 1 {
		return d.Stores[0]
	}
	return d.ring.Owner(key)
}
