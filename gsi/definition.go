// Package gsi keeps global secondary indexes in Postgres stores, and answers lookups from them.
package gsi

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/text/unicode/norm"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink"
)

// spec is an index as a store records it. Writers and lookups both work from this, never from
// their own configuration, so they cannot disagree on a key's form or its store.
type spec struct {
	Columns   []string `json:"columns"`
	Normalize []string `json:"normalize,omitempty"`
	Include   []string `json:"include,omitempty"`
	Unique    bool     `json:"unique,omitempty"`
	// Store is the one that holds this record, out of Stores.
	Store  string   `json:"store"`
	Stores []string `json:"stores"`
}

// definition is one generation of an index.
type definition struct {
	spec
	view             sink.View
	ring             *placement.Ring
	trim, lower, nfc bool
	// keying is equal for definitions that give every key the same form and store.
	keying string
	// These reach the store that recorded it.
	selectPages string
	pages       merger[page]
	attempts    merger[attempt]
	// tidied is when its claims were last tidied, in Unix nanoseconds.
	tidied atomic.Int64
}

func specOf(index config.Index) spec {
	return spec{Columns: index.Columns, Normalize: slices.Sorted(slices.Values(index.Normalize)), Include: index.Include, Unique: index.Unique}
}

// newDefinition knows no stores.
func newDefinition(view sink.View, s spec) *definition {
	has := func(normalizer string) bool { return slices.Contains(s.Normalize, normalizer) }
	return &definition{spec: s, view: view, trim: has("trim"), lower: has("lower"), nfc: has("nfc")}
}

func define(view sink.View) (d *definition, err error) {
	var s spec
	if err := json.Unmarshal(view.Spec, &s); err != nil {
		return nil, fmt.Errorf("index %s: %w", view.Name, err)
	}
	d = newDefinition(view, s)
	d.keying = fmt.Sprintf("%q %q %q %q %t", view.Table, d.Columns, d.Normalize, d.Stores, d.Unique)
	d.ring, err = placement.NewRing(placement.RingSpec{}, d.Stores)
	return d, err
}

// normalize has one order, however the normalisers are listed. Lower case can undo NFC, so that comes twice.
func (d *definition) normalize(text []byte) []byte {
	if d.trim {
		text = bytes.TrimSpace(text)
	}
	if d.nfc {
		text = norm.NFC.Bytes(text)
	}
	if d.lower && slices.ContainsFunc(text, func(c byte) bool { return c >= 0x80 || 'A' <= c && c <= 'Z' }) {
		if text = bytes.ToLower(text); d.nfc {
			text = norm.NFC.Bytes(text)
		}
	}
	return text
}

// appendKey appends the stored form of a key. It normalises the parts in place.
func (d *definition) appendKey(dst []byte, parts [][]byte) []byte {
	for i, part := range parts {
		parts[i] = d.normalize(part)
	}
	return shorten(schema.JoinKey(dst, parts...), len(dst))
}

// maxStoredBytes keeps a key and an identity together within what a B-tree entry can hold.
const maxStoredBytes = 512

// shorten replaces joined[start:] by its hash if it is long. JoinKey never puts '#' after a backslash.
func shorten(joined []byte, start int) []byte {
	if len(joined)-start <= maxStoredBytes {
		return joined
	}
	sum := sha256.Sum256(joined[start:])
	return hex.AppendEncode(append(joined[:start], `\#`...), sum[:])
}

// storedKey gives the stored form of a key that a caller asks for.
func (d *definition) storedKey(values []string) ([]byte, error) {
	if len(values) != len(d.Columns) {
		return nil, bad("index %s takes %d values for a key, for the columns %q, and got %d", d.view.Name, len(d.Columns), d.Columns, len(values))
	}
	var space [4][]byte
	parts, size := space[:0], len(values)
	for _, value := range values {
		parts, size = append(parts, []byte(value)), size+len(value)
	}
	return d.appendKey(make([]byte, 0, size), parts), nil
}

func (d *definition) storeOf(key []byte) string {
	if len(d.Stores) == 1 {
		return d.Stores[0]
	}
	return d.ring.Owner(key)
}

func (d *definition) holds(key []byte) bool { return d.storeOf(key) == d.Store }
