package source

import (
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Shape describes one relation: what the catalogue says of it, and what follows from its entry in the file. Capture
// stores it on the shard as JSON, and detects DDL by comparing that with a newer one.
type Shape struct {
	// Name is the captured table. It differs from Schema and Relation for one tenant's part of it, and after a rename.
	Name     string      `json:"name"`
	Kind     schema.Kind `json:"table_kind"`
	Schema   string      `json:"schema"`
	Relation string      `json:"relation"`
	// OID is 0 if there is no such table.
	OID     uint32 `json:"oid"`
	RelKind string `json:"kind"`
	// Owned is whether this role may alter the table, and Filtered whether row-level security hides rows from it.
	Owned    bool `json:"owned"`
	Filtered bool `json:"filtered"`
	// Published is the OID of its row in pg_publication_rel, or 0. It changes if the table leaves the publication and
	// returns. A table that is published only in part, under a row filter or a column list, also has 0.
	Published uint32 `json:"published"`
	// HasChildren is set if other tables inherit from it, other than as partitions.
	HasChildren bool `json:"has_heirs"`
	// PrimaryKey is the row key: the columns of the primary key, or of the unique index that stands in for one.
	// ShardKey is the present name of that column, or empty.
	PrimaryKey []string `json:"primary_key"`
	ShardKey   string   `json:"shard_key"`
	// KeyIndexed is set if an index starts with the shard key.
	KeyIndexed bool `json:"key_indexed"`
	// KeyEnforcers are the OIDs of the indexes and constraints that keep the rows' identities distinct.
	KeyEnforcers []uint32 `json:"key_enforcers,omitempty"`
	// KeyIdentity is set if the leaves are to have a key as their replica identity, and not FULL. See KeyOnly.
	KeyIdentity bool `json:"key_identity,omitempty"`
	// UniqueSum changes with the table's set of unique indexes.
	UniqueSum int64    `json:"unique_sum"`
	Columns   []Column `json:"columns"`
	// MoneyDigits is the number of decimals of the shard's currency. It is nil unless a column holds money.
	MoneyDigits *int `json:"money_digits,omitempty"`
	// Folding is as in schema.Column. It is empty unless a column is citext.
	Folding string `json:"folding,omitempty"`
	// LastNumber is the highest column number in use. It counts dropped columns too.
	LastNumber int `json:"numbered"`
	// Aliases maps each name that an excluded column was renamed to, to the name under which the file excludes it.
	Aliases map[string]string `json:"aliases,omitempty"`
	// Inherited holds the restrictions that a pattern's table had under an earlier name.
	Inherited *restrictions `json:"inherited,omitempty"`
	// Leaves hold the rows: the table itself, or its partitions.
	Leaves []Leaf `json:"leaves"`
	// LeftOut is set for a table that the file does not name, and that has never been captured.
	LeftOut bool `json:"left_out,omitempty"`
	// Problem is why it cannot be captured now, followed by the fix. It is empty if there is none.
	Problem string `json:"-"`

	shard      string
	entry      config.Table
	facts      facts
	restricted bool
}

// Column is a row of pg_attribute.
type Column struct {
	Number int16  `json:"number"`
	Name   string `json:"name"`
	// Former lists its earlier names that no other column has now.
	Former []string `json:"former,omitempty"`
	// Ceded lists its other earlier names.
	Ceded    []string    `json:"ceded,omitempty"`
	TypeOID  uint32      `json:"type_oid"`
	Modifier int32       `json:"modifier"`
	Type     schema.Type `json:"type"`
	// Cast is the type in SQL, and Equals its equality operator, whatever the search path.
	Cast   string `json:"cast"`
	Equals string `json:"equals"`
	// Collation is as in schema.Column.
	Collation string `json:"collation,omitempty"`
	// BaseCast is the type under a domain, in SQL. It is empty for any other type.
	BaseCast string `json:"base_cast,omitempty"`
	// HoldsMoney is set if the type is money, or is built from it in any way.
	HoldsMoney bool `json:"holds_money,omitempty"`
	// Labels are the values of an enum, each as oid:xmin:label. The xmin changes when a label is renamed.
	Labels []string `json:"labels,omitempty"`
	// Retired lists the labels that its enum has had and no longer has.
	Retired []string `json:"retired,omitempty"`
	// Nested is set in place of Labels for any other type that contains enums or composites, at any depth. It has their
	// labels, and oid:layout:names for each composite. The layout changes when an attribute is added or dropped.
	Nested    []string `json:"nested,omitempty"`
	NotNull   bool     `json:"not_null"`
	Generated string   `json:"generated,omitempty"`
	Identity  string   `json:"identity,omitempty"`
	// HasMissingValue is atthasmissing: the column was added with a default, which older rows take from the catalogue.
	HasMissingValue bool `json:"filled,omitempty"`
	// Altered is the transaction that last changed the column's definition.
	Altered uint32 `json:"altered"`
	// Excluded is set if the file holds the column back, and Withheld if Postgres does not stream it.
	Excluded bool `json:"excluded,omitempty"`
	Withheld bool `json:"withheld,omitempty"`
	// Unapproved is set for a column that is Excluded only until the next setup.
	Unapproved bool `json:"unapproved,omitempty"`

	// composites has the pg_class OID of each composite in Nested.
	composites []uint32
	// sortedLabels has the text of each of Labels, in the enum's order.
	sortedLabels []string
}

// Leaf is a table or partition that holds rows.
type Leaf struct {
	OID uint32 `json:"oid"`
	// Name is qualified and quoted.
	Name string `json:"name"`
	File uint32 `json:"file"`
	// ReplicaIdentity is written as in ALTER TABLE, such as FULL or USING INDEX name.
	ReplicaIdentity string `json:"replica_identity"`
	Logged          bool   `json:"logged"`
	Owned           bool   `json:"owned"`
	// Toast is the OID of its TOAST table, or 0. Repacked is set if that was created in one transaction and given to
	// the leaf in another, as pg_repack does and ALTER TABLE does not.
	Toast    uint32 `json:"toast,omitempty"`
	Repacked bool   `json:"repacked,omitempty"`
	// Attached changes when the leaf, or a partitioned table above it, is detached and attached again.
	Attached uint64 `json:"attached"`
	// CreatedInPlace is set if it was created as a partition and not attached later. Every row that it has was then
	// written while it was a part of the table.
	CreatedInPlace bool `json:"born"`
	// Levels lead from the captured table down to a partition.
	Levels []Level `json:"levels,omitempty"`
}

// LeafOIDs lists the tables and partitions that hold the relations' rows.
func LeafOIDs(shapes ...*Shape) (oids []uint32) {
	for _, shape := range shapes {
		for _, leaf := range shape.Leaves {
			oids = append(oids, leaf.OID)
		}
	}
	return oids
}

// Qualified is the relation's name in SQL.
func (s *Shape) Qualified() string { return pg.Ident(s.Schema, s.Relation) }

// Label names the relation in messages. That is the table's name, with the schema in front if it is a tenant's.
func (s *Shape) Label() string {
	if s.Kind == schema.PerSchema {
		return config.TableName(s.Schema, s.Relation)
	}
	return s.Name
}

// Tenant is the shard key of all of the relation's rows if each tenant has a schema, and otherwise empty.
func (s *Shape) Tenant() string {
	if s.Kind == schema.PerSchema {
		return s.Schema
	}
	return ""
}

// MayHold tells whether the relation could have a row with one of the shard keys. An empty list means any key.
func (s *Shape) MayHold(keys []string) bool {
	return len(keys) == 0 || s.Kind != schema.Local && (s.Kind != schema.PerSchema || slices.Contains(keys, s.Schema))
}

// Column returns the column with a name, or nil.
func (s *Shape) Column(name string) *Column {
	return s.findColumn(func(c Column) bool { return c.Name == name })
}

// Find is Column that also matches former names. A name in the file still refers to its column after a rename.
func (s *Shape) Find(name string) *Column {
	return s.findColumn(func(c Column) bool { return c.Name == name || slices.Contains(c.Former, name) })
}

// ColumnByNumber returns the column with an attnum, or nil. Unlike its name, a column's number never changes.
func (s *Shape) ColumnByNumber(number int16) *Column {
	return s.findColumn(func(c Column) bool { return c.Number == number })
}

// storedColumn finds one of the relation's columns in a stored shape. It returns nil if the column is new, or if the
// stored shape is nil or that of another relation.
func (s *Shape) storedColumn(c *Column, stored *Shape) *Column {
	if stored == nil || stored.OID != s.OID {
		return nil
	}
	return stored.ColumnByNumber(c.Number)
}

func (s *Shape) findColumn(is func(Column) bool) *Column {
	if i := slices.IndexFunc(s.Columns, is); i >= 0 {
		return &s.Columns[i]
	}
	return nil
}

// IsKey tells whether a column is part of the row's identity.
func (s *Shape) IsKey(column string) bool {
	return column == s.ShardKey || slices.Contains(s.PrimaryKey, column)
}

// NullableKey tells whether the shard key can be NULL.
func (s *Shape) NullableKey() bool {
	key := s.Column(s.ShardKey)
	return key != nil && !key.NotNull
}

// Discovered tells whether capture finds the relation by itself, with no setup: a pattern matches it, or it is in a
// tenant's schema.
func (s *Shape) Discovered() bool { return s.entry.Matched || s.Kind == schema.PerSchema }

// Restricted tells whether any column is held back, or a new one could be. Capture must then not publish a column that
// it sees in the WAL but not in the catalogue.
func (s *Shape) Restricted() bool { return s.restricted }

// Captured tells whether the column's values go to Kafka.
func (c *Column) Captured() bool { return c != nil && !c.Excluded && !c.Withheld }

// CapturedNames lists the columns whose values go to Kafka, in the table's order.
func (s *Shape) CapturedNames() []string { return s.namesOf((*Column).Captured) }

func (s *Shape) namesOf(selected func(*Column) bool) (names []string) {
	for i := range s.Columns {
		if c := &s.Columns[i]; selected(c) {
			names = append(names, c.Name)
		}
	}
	return names
}

// Table returns the schema of the relation's records.
func (s *Shape) Table() (*schema.Table, error) {
	var columns []schema.Column
	for _, c := range s.Columns {
		if c.Captured() {
			columns = append(columns, schema.Column{Name: c.Name, Type: c.Type})
		}
	}
	return s.TableWith(columns, s.KeyOnly())
}

// TableWith is Table for the columns that the relation had at some point in the WAL.
func (s *Shape) TableWith(columns []schema.Column, keyOnly bool) (*schema.Table, error) {
	t := schema.Table{
		Name: s.Name, Kind: s.Kind, PrimaryKey: s.PrimaryKey, ShardKey: s.ShardKey, NullableKey: s.NullableKey(),
		KeyOnly: keyOnly,
	}
	if s.Kind == schema.PerSchema {
		t.ShardKey = schema.SchemaColumn
		t.Columns = []schema.Column{{Name: schema.SchemaColumn, Type: schema.Type{Name: "text", Modifier: -1}}}
	}
	for _, c := range columns {
		if known := s.Column(c.Name); known != nil {
			c.Former, c.Ceded, c.Collation, c.Labels = known.Former, known.Ceded, known.Collation, known.sortedLabels
			c.Retired = known.Retired
		}
		if c.Type.IsCitext() {
			c.Folding = s.Folding
		}
		// Hide the tenant's schema in a type's name, so that tenants with their own copies of an enum share one table
		// version.
		if name, own := strings.CutPrefix(c.Type.Name, s.Tenant()+"."); own {
			c.Type.Name = schema.SchemaColumn + "." + name
		}
		c.Type = s.withCurrency(c.Type)
		t.Columns = append(t.Columns, c)
	}
	defined, err := schema.Define(t)
	if err != nil {
		return nil, err
	}
	return defined.On(s.shard), nil
}
