package config

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
)

// MaxKeyColumns limits the columns of an index's key and of its order, as Postgres limits those of its own indexes.
const MaxKeyColumns = 32

// Index is one global secondary index. Use the method Parts for what it takes from each table.
type Index struct {
	Table     string          `yaml:"table"`
	Columns   []KeyColumn     `yaml:"columns"`
	Normalize []string        `yaml:"normalize"`
	Include   []string        `yaml:"include"`
	Unique    bool            `yaml:"unique"`
	OrderBy   []string        `yaml:"order_by" json:",omitempty"`
	Where     selection.Where `yaml:"where"    json:",omitempty"`
	// From is set in place of Table, Columns and Where for an index over several tables.
	From []IndexPart `yaml:"from" json:",omitempty"`
}

// IndexPart is what an index takes from one table. Stores record its JSON.
type IndexPart struct {
	Table   string          `yaml:"table"    json:"table,omitempty"`
	Columns []KeyColumn     `yaml:"columns"  json:"columns"`
	Include []string        `yaml:"include"  json:"include,omitempty"`
	OrderBy []string        `yaml:"order_by" json:"order_by,omitempty"`
	Where   selection.Where `yaml:"where"    json:"where,omitempty"`
}

// Parts has one for each table, sorted by table. A part of From takes Include and OrderBy from the index, unless it has
// its own.
func (i Index) Parts() []IndexPart {
	if len(i.From) == 0 {
		return []IndexPart{{i.Table, i.Columns, i.Include, i.OrderBy, i.Where}}
	}
	return slices.SortedFunc(slices.Values(lists.Map(i.From, i.inherited)), func(a, b IndexPart) int {
		return cmp.Compare(a.Table, b.Table)
	})
}

func (i Index) inherited(part IndexPart) IndexPart {
	if part.Include == nil {
		part.Include = i.Include
	}
	if part.OrderBy == nil {
		part.OrderBy = i.OrderBy
	}
	return part
}

// Tables lists those of the Parts.
func (i Index) Tables() []string {
	return lists.Map(i.Parts(), func(part IndexPart) string { return part.Table })
}

// KeyNames lists the columns that the key is read from.
func (p IndexPart) KeyNames() []string {
	return lists.Map(p.Columns, func(c KeyColumn) string { return c.Column })
}

// Deciding lists the columns that decide whether a row has entries, and where.
func (p IndexPart) Deciding() []string {
	return slices.Concat(p.KeyNames(), p.OrderBy, lists.Keys(p.Where))
}

// KeyColumn is where one value of an index's key comes from.
type KeyColumn struct {
	Column string `yaml:"column" json:"column"`
	// Path leads to a value inside a json or jsonb column.
	Path []string `yaml:"path" json:"path,omitempty"`
	// Each gives the row an entry for each element of an array.
	Each bool `yaml:"each" json:"each,omitempty"`
}

// KeyColumns gives whole columns.
func KeyColumns(names ...string) []KeyColumn {
	return lists.Map(names, func(name string) KeyColumn { return KeyColumn{Column: name} })
}

// IsWhole tells whether the value is the column's own.
func (c KeyColumn) IsWhole() bool { return len(c.Path) == 0 && !c.Each }

// Equal tells whether two give the same value.
func (c KeyColumn) Equal(other KeyColumn) bool {
	return c.Column == other.Column && c.Each == other.Each && slices.Equal(c.Path, other.Path)
}

// String names the value for people, such as attributes.payment.id.
func (c KeyColumn) String() string { return strings.Join(append([]string{c.Column}, c.Path...), ".") }

type keyColumnFields KeyColumn

// MarshalJSON writes a whole column as its name, which is what fingerprints and stores have for it.
func (c KeyColumn) MarshalJSON() ([]byte, error) {
	if c.IsWhole() {
		return json.Marshal(c.Column)
	}
	return json.Marshal(keyColumnFields(c))
}

// UnmarshalJSON reads what MarshalJSON writes.
func (c *KeyColumn) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &c.Column)
	}
	return json.Unmarshal(data, (*keyColumnFields)(c))
}
