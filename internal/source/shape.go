package source

import (
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Shape is one relation as the catalogue has it, read in the light of its entry in the file.
// Capture stores it, to tell later what has changed.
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
	// Published is the OID of the table's entry in the publication, which changes if it leaves and comes back.
	Published   uint32 `json:"published"`
	HasChildren bool   `json:"has_heirs"`
	// PrimaryKey is the row key, which may be a unique index's. ShardKey is a column's present name, or empty.
	PrimaryKey []string `json:"primary_key"`
	ShardKey   string   `json:"shard_key"`
	// KeyIndexed is set if an index starts with the shard key.
	KeyIndexed bool `json:"key_indexed"`
	// KeyEnforcers are the OIDs of the indexes and constraints that keep the rows' identities distinct.
	KeyEnforcers []uint32 `json:"key_enforcers,omitempty"`
	// UniqueSum changes with the table's set of unique indexes.
	UniqueSum int64    `json:"unique_sum"`
	Columns   []Column `json:"columns"`
	// Numbered counts the columns that the table has ever had.
	LastNumber int `json:"numbered"`
	// Aliases maps the later names of excluded columns to their entries in the configuration.
	Aliases map[string]string `json:"aliases,omitempty"`
	// Inherited holds the restrictions that a pattern's table had under an earlier name.
	Inherited *restrictions `json:"inherited,omitempty"`
	// Leaves hold the rows: the table itself, or its partitions.
	Leaves []Leaf `json:"leaves"`
	// LeftOut is set for a table that the file does not name, and that has never been captured.
	LeftOut bool `json:"left_out,omitempty"`
	// Problem is why it cannot be captured now, and ends in the fix.
	Problem string `json:"-"`

	shard string
	entry config.Table
	facts facts
	// guarded is set if a column that the catalogue does not show could be one that must not be published.
	restricted bool
}

// Column is a row of pg_attribute.
type Column struct {
	Number int16  `json:"number"`
	Name   string `json:"name"`
	// Former lists its earlier names that no other column has now.
	Former   []string    `json:"former,omitempty"`
	TypeOID  uint32      `json:"type_oid"`
	Modifier int32       `json:"modifier"`
	Type     schema.Type `json:"type"`
	// Cast is the type in SQL, and Equals its equality operator, whatever the search path.
	Cast   string `json:"cast"`
	Equals string `json:"equals"`
	// Labels are the values of an enum, each behind its OID and the transaction that named it.
	Labels    []string `json:"labels,omitempty"`
	NotNull   bool     `json:"not_null"`
	Generated string   `json:"generated,omitempty"`
	Identity  string   `json:"identity,omitempty"`
	// Filled is set while old rows take the column's value from the catalogue.
	HasMissingValue bool `json:"filled,omitempty"`
	// Altered is the transaction that last changed the column's definition.
	Altered uint32 `json:"altered"`
	// Excluded is by the configuration; Withheld is because Postgres does not stream it.
	Excluded bool `json:"excluded,omitempty"`
	Withheld bool `json:"withheld,omitempty"`
	// Unapproved is set for a column that is Excluded only until the next setup.
	Unapproved bool `json:"unapproved,omitempty"`
}

// Leaf is a table or partition that holds rows.
type Leaf struct {
	OID uint32 `json:"oid"`
	// Name is qualified and quoted.
	Name string `json:"name"`
	File uint32 `json:"file"`
	// ReplicaIdentity is what would follow those words in ALTER TABLE.
	ReplicaIdentity string `json:"replica_identity"`
	Logged          bool   `json:"logged"`
	Owned           bool   `json:"owned"`
	// Attached changes when it, or a level above it, is attached anew.
	Attached uint64 `json:"attached"`
	// Born is set if it was created as a partition, so that every row it ever had went through the publication.
	CreatedInPlace bool `json:"born"`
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

// Label names the relation in messages: as the table, or for one tenant's part of it by its schema too.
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

// MayHold is false if no row of the relation can have one of some shard keys. None means all.
func (s *Shape) MayHold(keys []string) bool {
	return len(keys) == 0 || s.Kind != schema.Local && (s.Kind != schema.PerSchema || slices.Contains(keys, s.Schema))
}

// Column finds a column by name, or gives nil.
func (s *Shape) Column(name string) *Column {
	return s.findColumn(func(c Column) bool { return c.Name == name })
}

// Find is Column for a name from the configuration, which goes on naming its column after a rename.
func (s *Shape) Find(name string) *Column {
	return s.findColumn(func(c Column) bool { return c.Name == name || slices.Contains(c.Former, name) })
}

// Counterpart finds the column that had a number in an earlier shape of the same relation, or gives nil.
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

// Discovered tells whether the relation is one that capture takes up by itself: a pattern's, or a tenant's.
func (s *Shape) Discovered() bool { return s.entry.Matched || s.Kind == schema.PerSchema }

// Guarded tells whether any column is kept from being published, or could be if it were added.
func (s *Shape) Restricted() bool { return s.restricted }

// Captured tells whether the column's values go to Kafka.
func (c *Column) Captured() bool { return c != nil && !c.Excluded && !c.Withheld }

// CapturedNames lists the columns whose values go to Kafka, in the table's order.
func (s *Shape) CapturedNames() (names []string) {
	for _, c := range s.Columns {
		if c.Captured() {
			names = append(names, c.Name)
		}
	}
	return names
}

// Table is the shape as records have it.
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
		Name: s.Name, Kind: s.Kind, PrimaryKey: s.PrimaryKey, ShardKey: s.ShardKey, NullableKey: s.NullableKey(), KeyOnly: keyOnly,
	}
	if s.Kind == schema.PerSchema {
		t.ShardKey, t.Columns = schema.SchemaColumn, []schema.Column{{Name: schema.SchemaColumn, Type: schema.Type{Name: "text", Modifier: -1}}}
	}
	for _, c := range columns {
		if known := s.Column(c.Name); known != nil {
			c.Former = known.Former
		}
		// Tenants that each have their own copy of a type still share a shape.
		if name, own := strings.CutPrefix(c.Type.Name, s.Tenant()+"."); own {
			c.Type.Name = schema.SchemaColumn + "." + name
		}
		t.Columns = append(t.Columns, c)
	}
	defined, err := schema.Define(t)
	if err != nil {
		return nil, err
	}
	return defined.On(s.shard), nil
}
