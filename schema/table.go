// Package schema is the vocabulary of the stream: tables, types, positions, the change record and its codec.
// It does no I/O.
package schema

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
)

// Format is the version of everything this package encodes.
const Format = 1

// Column is one published column of a table.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type"`

	// member is the column's name as it stands in a row, with the punctuation before and after it.
	member []byte
}

// Table is one shape of a captured table. It is immutable, and equal shapes have equal versions on every shard.
type Table struct {
	Format     int      `json:"format"`
	Name       string   `json:"name"`
	Columns    []Column `json:"columns"`
	PrimaryKey []string `json:"primary_key"`
	// ShardKey is empty for a reference table.
	ShardKey string `json:"shard_key,omitempty"`

	version    string
	quotedName []byte
	identity   []int
}

// NewTable checks that the key columns exist and derives the version.
func NewTable(name string, columns []Column, primaryKey []string, shardKey string) (*Table, error) {
	t := &Table{Format: Format, Name: name, Columns: slices.Clone(columns), PrimaryKey: slices.Clone(primaryKey), ShardKey: shardKey}
	if len(primaryKey) == 0 {
		return nil, fmt.Errorf("table %s has no primary key", name)
	}
	for _, key := range append([]string{shardKey}, primaryKey...) {
		i := t.Index(key)
		if key == "" || slices.Contains(t.identity, i) {
			continue
		}
		if i < 0 {
			return nil, fmt.Errorf("table %s lacks its key column %q", name, key)
		}
		t.identity = append(t.identity, i)
	}
	if len(t.identity) == 0 {
		return nil, fmt.Errorf("table %s has no key column", name)
	}
	opening := byte('{')
	for i := range t.Columns {
		c := &t.Columns[i]
		c.member = append(AppendString([]byte{opening}, c.Name), ':')
		opening = ','
	}
	t.quotedName = AppendString(nil, name)
	sum := sha256.Sum256(t.JSON())
	t.version = hex.EncodeToString(sum[:8])
	return t, nil
}

// ParseTable reads what JSON wrote.
func ParseTable(data []byte) (*Table, error) {
	var t Table
	if err := json.Unmarshal(data, &t); err != nil {
		return nil, fmt.Errorf("table schema: %w", err)
	}
	if t.Format != Format {
		return nil, fmt.Errorf("table schema has format %d and this build reads %d: upgrade shardstream", t.Format, Format)
	}
	return NewTable(t.Name, t.Columns, t.PrimaryKey, t.ShardKey)
}

// JSON is the table as the schemas topic holds it.
func (t *Table) JSON() []byte {
	data, _ := json.Marshal(t) // strings and integers cannot fail
	return data
}

// Version names this shape in record headers and in the schemas topic.
func (t *Table) Version() string { return t.version }

// Index is the place of a column in a row, or -1.
func (t *Table) Index(column string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == column })
}

// Identity lists the columns that tell rows apart across shards: the shard key, then the rest of the primary key.
func (t *Table) Identity() []int { return t.identity }

// AppendIdentity appends the row's identity within its table, as JoinKey joins it.
func (t *Table) AppendIdentity(dst []byte, row Row) []byte {
	for n, i := range t.identity {
		if n > 0 {
			dst = append(dst, keySeparator)
		}
		dst = appendKeyPart(dst, t.Columns[i].Type.Text(row[i]))
	}
	return dst
}

// AppendTupleIdentity is AppendIdentity for a row that is still in Postgres text.
func (t *Table) AppendTupleIdentity(dst []byte, tuple Tuple) []byte {
	for n, i := range t.identity {
		if n > 0 {
			dst = append(dst, keySeparator)
		}
		dst = appendKeyPart(dst, tuple[i])
	}
	return dst
}

// RecordKey is what chooses a row's partition: the shard key's text, or the name of a reference table.
func (t *Table) RecordKey(tuple Tuple) []byte {
	if t.ShardKey == "" {
		return []byte(t.Name)
	}
	return tuple[t.identity[0]]
}
