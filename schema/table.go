// Package schema is the vocabulary of the stream: tables, types, positions, the change record and its codec.
// It does no I/O.
package schema

import (
	"cmp"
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
	// Former lists the names that the column had before it was renamed, if no other column has taken them.
	Former []string `json:"former,omitempty"`
	// Ceded lists the names that it had before and that other columns have taken.
	Ceded []string `json:"ceded,omitempty"`
	// Collation is set if the column has a nondeterministic one, under which different texts can be equal.
	Collation string `json:"collation,omitempty"`
	// Folding says how the shard lowers the letters of a citext: "ascii", "turkish", "full" as ICU does, or else one
	// by one.
	Folding string `json:"folding,omitempty"`
	// Labels has an enum's labels in their order. Only a shape that was read from a shard's catalogue has them.
	Labels []string `json:"-"`
	// Retired lists the labels that its enum has had and no longer has.
	Retired []string `json:"retired,omitempty"`
	// member is the column's name as it stands in a row, with the punctuation before and after it.
	member []byte
}

// Among tells whether a list from the configuration names the column, by its present name or a former one.
func (c Column) Among(names []string) bool { return slices.ContainsFunc(names, c.isNamed) }

func (c Column) isNamed(name string) bool { return name == c.Name || slices.Contains(c.Former, name) }

// Kind says whose rows a table's are.
type Kind string

const (
	// Sharded rows belong to the tenant that their shard key names. A row whose shard key is NULL is local.
	Sharded Kind = "sharded"
	// Local rows belong to the shard that they are on.
	Local Kind = "local"
	// PerSchema rows belong to the tenant whose schema they are in. The shard key is the added column SchemaColumn.
	PerSchema Kind = "per_schema"
	// Reference rows are the same on every shard, and are captured from one.
	Reference Kind = "reference"
)

// SchemaColumn is the first column of a PerSchema table. It holds the name of the row's schema.
const SchemaColumn = "_schema"

// Table is one shape of a captured table. It is immutable, and equal shapes have equal versions on every shard.
type Table struct {
	Format  int      `json:"format"`
	Name    string   `json:"name"`
	Columns []Column `json:"columns"`
	// PrimaryKey is the row key: the columns of the primary key, or else of a unique index that are all NOT NULL.
	PrimaryKey []string `json:"primary_key"`
	// ShardKey is empty for a local or a reference table.
	ShardKey string `json:"shard_key,omitempty"`
	// Kind is left out of the JSON where ShardKey implies it, for Sharded and Reference.
	Kind Kind `json:"kind,omitempty"`
	// NullableKey is set if the shard key can be NULL.
	NullableKey bool `json:"nullable_key,omitempty"`
	// KeyOnly is set if the old row of an update or delete has only the identity's columns. The others read as NULL.
	KeyOnly bool `json:"key_only,omitempty"`

	// shard is the one whose local rows this value identifies. See On.
	shard      string
	version    string
	rowVersion string
	quotedName []byte
	identity   []int
	// rescaled lists the columns whose type IsRescaled.
	rescaled []int
}

// NewTable is Define for a table with a NOT NULL shard key, or for a reference table if shardKey is empty.
func NewTable(name string, columns []Column, primaryKey []string, shardKey string) (*Table, error) {
	return Define(Table{Name: name, Columns: columns, PrimaryKey: primaryKey, ShardKey: shardKey})
}

// Define checks that the key columns exist and derives the version.
func Define(t Table) (*Table, error) {
	t.Format, t.Kind, t.identity = Format, cmp.Or(t.Kind, t.impliedKind()), nil
	t.Columns, t.PrimaryKey = slices.Clone(t.Columns), slices.Clone(t.PrimaryKey)
	if len(t.PrimaryKey) == 0 {
		return nil, fmt.Errorf("table %s has no primary key", t.Name)
	}
	for _, key := range append([]string{t.ShardKey}, t.PrimaryKey...) {
		i := t.Index(key)
		if key == "" || slices.Contains(t.identity, i) {
			continue
		}
		if i < 0 {
			return nil, fmt.Errorf("table %s lacks its key column %q", t.Name, key)
		}
		t.identity = append(t.identity, i)
	}
	if len(t.identity) == 0 {
		return nil, fmt.Errorf("table %s has no key column", t.Name)
	}
	opening := byte('{')
	t.rescaled = nil
	for i := range t.Columns {
		c := &t.Columns[i]
		c.member = append(AppendString([]byte{opening}, c.Name), ':')
		opening = ','
		if c.Type.IsRescaled() {
			t.rescaled = append(t.rescaled, i)
		}
	}
	t.quotedName = AppendString(nil, t.Name)
	t.version = t.digest()
	t.rowVersion = t.version
	if t.KeyOnly {
		full := t
		full.KeyOnly = false
		t.rowVersion = full.digest()
	}
	return &t, nil
}

func (t *Table) digest() string {
	sum := sha256.Sum256(t.JSON())
	return hex.EncodeToString(sum[:8])
}

// WithKeyOnly returns the shape that has the same rows, and is KeyOnly.
func (t *Table) WithKeyOnly() (*Table, error) {
	if t.KeyOnly {
		return t, nil
	}
	edited := *t
	edited.KeyOnly = true
	return Define(edited)
}

func (t *Table) impliedKind() Kind {
	if t.ShardKey == "" {
		return Reference
	}
	return Sharded
}

// ParseTable reads what JSON wrote.
func ParseTable(data []byte) (*Table, error) {
	var t Table
	if err := json.Unmarshal(data, &t); err != nil {
		return nil, fmt.Errorf("table schema: %w", err)
	}
	if t.Format != Format {
		return nil, fmt.Errorf("table schema has format %d and this build reads %d: upgrade shardstream",
			t.Format, Format)
	}
	return Define(t)
}

// JSON is the table as the schemas topic holds it.
func (t *Table) JSON() []byte {
	written := *t
	if t.Kind == t.impliedKind() {
		written.Kind = ""
	}
	data, _ := json.Marshal(&written) // strings and integers cannot fail
	return data
}

// Version names this shape in record headers and in the schemas topic.
func (t *Table) Version() string { return t.version }

// RowVersion is the same for two shapes that differ at most in KeyOnly, and so have the same rows.
func (t *Table) RowVersion() string { return t.rowVersion }

// Index is the place of a column in a row, or -1.
func (t *Table) Index(column string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == column })
}

// Find is Index for a name from the configuration, which goes on naming its column after a rename.
func (t *Table) Find(column string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.isNamed(column) })
}

// Names lists every name by which the configuration may know the column: the present one, then the former ones.
func (c Column) Names() []string { return append([]string{c.Name}, c.Former...) }
