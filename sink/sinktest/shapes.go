package sinktest

import (
	"slices"

	"github.com/shardstream/shardstream/schema"
)

// An edit is one way in which a shape differs from Orders.
type edit func(*schema.Table)

func shaped(edits ...edit) *schema.Table {
	t := schema.Table{
		Name: Orders.Name, Columns: slices.Clone(Orders.Columns),
		PrimaryKey: Orders.PrimaryKey, ShardKey: Orders.ShardKey,
	}
	for _, apply := range edits {
		apply(&t)
	}
	defined, err := schema.Define(t)
	if err != nil {
		panic(err)
	}
	return defined
}

func local(t *schema.Table)       { t.Kind, t.ShardKey, t.Columns = schema.Local, "", t.Columns[1:] }
func nullableKey(t *schema.Table) { t.NullableKey = true }
func keyOnly(t *schema.Table)     { t.KeyOnly = true }

func perSchema(t *schema.Table) {
	t.Kind, t.ShardKey = schema.PerSchema, schema.SchemaColumn
	t.Columns[0] = schema.Column{Name: schema.SchemaColumn, Type: schema.Type{Name: "text", Modifier: -1}}
}

// reference gives each row the identity that it has in Orders.
func reference(t *schema.Table) { t.ShardKey, t.PrimaryKey = "", []string{"merchant_id", "order_id"} }

func rowKey(columns ...string) edit { return func(t *schema.Table) { t.PrimaryKey = columns } }

func renamed(from, to string) edit {
	return func(t *schema.Table) {
		column := &t.Columns[t.Index(from)]
		column.Name, column.Former = to, []string{from}
		if t.ShardKey == from {
			t.ShardKey = to
		}
	}
}
