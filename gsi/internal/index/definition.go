// Package index defines what a global secondary index holds: the stored form of a key, the store that it belongs to,
// and the entry that a row has under it. The writer, verify and lookups all use it, so they agree on each of those.
//
// Read definition.go first, then projection.go for the way from a row to its entry.
package index

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink"
)

// Spec is an index as a store records it. Writers and lookups both work from this record and not from their own
// configuration files, which may differ, so they cannot disagree on a key's form or its store.
type Spec struct {
	Columns   []string `json:"columns"`
	Normalize []string `json:"normalize,omitempty"`
	Include   []string `json:"include,omitempty"`
	Unique    bool     `json:"unique,omitempty"`
	// Store is the one that holds this record, out of all the Stores that the index is spread over.
	Store  string   `json:"store"`
	Stores []string `json:"stores"`
}

// SpecOf gives the Spec of a configured index, without its stores.
func SpecOf(index config.Index) Spec {
	return Spec{
		Columns: index.Columns, Normalize: slices.Sorted(slices.Values(index.Normalize)),
		Include: index.Include, Unique: index.Unique,
	}
}

// Definition is one generation of an index. It never changes, so the flags of its View may be out of date.
type Definition struct {
	Spec
	View sink.View

	ring             *placement.Ring
	trim, lower, nfc bool
	// keying is equal for definitions that give every key the same form and the same store.
	keying string
}

// New gives a definition that can make keys and entries, but cannot tell a key's store.
func New(view sink.View, spec Spec) *Definition {
	has := func(normalizer string) bool { return slices.Contains(spec.Normalize, normalizer) }
	return &Definition{
		Spec: spec, View: view, trim: has("trim"), lower: has("lower"), nfc: has("nfc"),
		keying: fmt.Sprintf("%q %q %q %q %t", view.Table, spec.Columns, spec.Normalize, spec.Stores, spec.Unique),
	}
}

// Parse gives the definition that a store has recorded in a view.
func Parse(view sink.View) (d *Definition, err error) {
	var spec Spec
	if err := json.Unmarshal(view.Spec, &spec); err != nil {
		return nil, fmt.Errorf("index %s: %w", view.Name, err)
	}
	d = New(view, spec)
	d.ring, err = placement.NewRing(placement.RingSpec{}, d.Stores)
	return d, err
}

// SameGeneration tells whether two stores' definitions of an index are parts of one generation.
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
