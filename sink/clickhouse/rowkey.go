package clickhouse

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/schema"
)

// localName is the column that keeps the local rows of different shards apart. It holds a local row's shard, and is
// empty for any other row. Only a table that can have local rows has it. No Postgres column can have this name.
//
// The column _source cannot serve instead, since a tenant's row must keep its key when it moves to another shard.
const localName = "\x00local"

func localColumn() column {
	typ := columnType{kind: kindString, lowCardinality: true}
	return column{name: localName, typ: typ, identity: true, key: true}
}

// rowKey is how a storage table tells its rows apart.
type rowKey struct {
	// names are the source's columns, in the order of the identity.
	names []string
	// local is set if the table has the column localName.
	local bool
	// nullable is set if the first of the names is a shard key that is NULL in local rows.
	nullable bool
}

func keyOf(shape *schema.Table) rowKey {
	key := rowKey{local: shape.HasLocalRows(), nullable: shape.NullableKey}
	for _, i := range shape.Identity() {
		key.names = append(key.names, shape.Columns[i].Name)
	}
	return key
}

func (k rowKey) String() string {
	switch {
	case k.nullable:
		return fmt.Sprintf("%q, with the shard where %q is NULL", k.names, k.names[0])
	case k.local:
		return fmt.Sprintf("%q with the shard", k.names)
	}
	return fmt.Sprintf("%q", k.names)
}

// holds tells whether the key identifies the rows of a shape: each row has one value of it, and no two share one.
func (k rowKey) holds(shape *schema.Table) bool {
	other := keyOf(shape)
	switch {
	case !k.nullable:
		return slices.Equal(other.names, k.names) && other.local == k.local && !other.nullable
	case shape.Kind == schema.Local:
		return slices.Equal(other.names, k.names[1:]) && shape.Index(k.names[0]) < 0
	}
	return slices.Equal(other.names, k.names) && shape.ShardKey != ""
}

// commonKey gives a key that holds all the shapes. If only some have local rows, its shard key is nullable.
func commonKey(shapes []*schema.Table) (rowKey, error) {
	key := keyOf(shapes[0])
	sharded := slices.IndexFunc(shapes, func(shape *schema.Table) bool { return shape.ShardKey != "" })
	if sharded >= 0 && slices.ContainsFunc(shapes, (*schema.Table).HasLocalRows) {
		key = rowKey{names: keyOf(shapes[sharded]).names, local: true, nullable: true}
	}
	for _, shape := range shapes {
		if !key.holds(shape) {
			return key, fmt.Errorf("its key is %s on one shard and %s on another: finish that migration first",
				key, keyOf(shape))
		}
	}
	return key, nil
}

// among builds the condition that a row's identity is among those in a table. left gives the SQL for an identity column
// of the row, and right for one of the table. IN never matches a NULL, so a row whose shard key is NULL is matched by
// its other columns.
func (st *storageTable) among(left, right func(column) string, table string) string {
	in := func(columns []column) string {
		return fmt.Sprintf("(%s) IN (SELECT %s FROM %s)", list(columns, left), list(columns, right), table)
	}
	columns := st.identityColumns()
	if !st.key.nullable {
		return in(columns)
	}
	return fmt.Sprintf("(%s OR isNull(%s) AND %s)", in(columns), left(columns[0]), in(columns[1:]))
}
