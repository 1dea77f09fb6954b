package selection

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"maps"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/schema"
)

// Mask gives Hash or Drop for each of some columns.
type Mask map[string]string

const (
	// Hash replaces a value by the HMAC-SHA-256 of its canonical text, in hex. Equal values get equal hashes.
	Hash = "hash"
	// Drop leaves the column out.
	Drop = "drop"
)

var errOtherKey = errors.New("its hashes were made with another mask_key than this process has: " +
	"give every process the same key, and run `shardstream rebuild` for the target")

// Hashes tells whether the mask needs a key.
func (m Mask) Hashes() bool { return slices.Contains(slices.Collect(maps.Values(m)), Hash) }

// KeyID names a key without giving it away. No value has the same hash, since Postgres text holds no NUL.
func KeyID(key string) string { return string(newHasher(key).append(nil, []byte{0})[:16]) }

// of goes by every name that the column has had, so that no rename uncovers it.
func (m Mask) of(column schema.Column) (treatment string) {
	for _, name := range slices.Concat(column.Names(), column.Ceded) {
		if m[name] != "" && treatment != Drop {
			treatment = m[name]
		}
	}
	return treatment
}

// Uncovered names a column of the shapes that this mask would hide and another does not, or is empty.
func (m Mask) Uncovered(by Mask, shapes []*schema.Table) string {
	for _, table := range shapes {
		for _, column := range table.Columns {
			if m.of(column) != "" && by.of(column) == "" {
				return column.Name
			}
		}
	}
	return ""
}

// source is where a column of a masked shape has its value from.
type source struct {
	place  int
	hashed bool
	typ    schema.Type
	form   form.Form
}

// bind gives the masked shape. Without sources, that is the shape itself.
func (m Mask) bind(table *schema.Table) (*schema.Table, []source, error) {
	if !slices.ContainsFunc(table.Columns, func(c schema.Column) bool { return m.of(c) != "" }) {
		return table, nil, nil
	}
	var sources []source
	masked := *table
	masked.Columns = nil
	for i, column := range table.Columns {
		from, treatment := source{place: i, typ: column.Type}, m.of(column)
		switch {
		case treatment != "" && slices.Contains(table.Identity(), i):
			return nil, nil, fmt.Errorf("mask: column %q identifies the rows of table %s, so it cannot be masked: "+
				"remove it from the mask, or give the table another primary key", column.Name, table.Name)
		case treatment == Drop:
			continue
		case treatment == Hash:
			from.hashed = true
			from.form, _ = form.Of(column) // the text of a value has to do where its equality cannot be reproduced
			column = schema.Column{
				Name: column.Name, Former: column.Former, Type: schema.Type{Name: "text", Modifier: -1},
			}
		}
		masked.Columns, sources = append(masked.Columns, column), append(sources, from)
	}
	defined, err := schema.Define(masked)
	return defined, sources, err
}

// Masks tells whether Masked changes rows.
func (s *Selector) Masks() bool { return s.sources != nil }

// Masked gives a row of the selector's Table. It shares the memory of the values that are not hashed.
func (s *Selector) Masked(row schema.Row) schema.Row {
	if row == nil || !s.Masks() {
		return row
	}
	masked := make(schema.Row, len(s.sources))
	for i, from := range s.sources {
		masked[i] = row[from.place]
		if from.hashed && masked[i] != nil {
			quoted := append(make([]byte, 0, 2*sha256.Size+2), '"')
			masked[i] = append(s.hasher.append(quoted, from.form.Canonical(from.typ.Text(masked[i]))), '"')
		}
	}
	return masked
}

// hasher reuses keyed states, since making one costs more than a hash.
type hasher struct{ states sync.Pool }

type keyedState struct {
	hash.Hash
	sum []byte
}

func newHasher(key string) *hasher {
	return &hasher{sync.Pool{New: func() any { return &keyedState{Hash: hmac.New(sha256.New, []byte(key))} }}}
}

func (h *hasher) append(dst, text []byte) []byte {
	state := h.states.Get().(*keyedState)
	defer h.states.Put(state)
	state.Reset()
	state.Write(text)
	state.sum = state.Sum(state.sum[:0])
	return hex.AppendEncode(dst, state.sum)
}
