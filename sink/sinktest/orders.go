package sinktest

import (
	"cmp"
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Orders is the suite's table: merchant_id int8, the shard key; order_id int8, the primary key; email and note text.
// OrdersWithCoupon is the same table once it has gained the column coupon text.
var (
	Orders           = Table("orders", "merchant_id int8", "order_id int8", "email text", "note text")
	OrdersWithCoupon = Table("orders", "merchant_id int8", "order_id int8", "email text", "note text", "coupon text")
)

// Row is a row of Orders in any of its shapes. The zero value stands for NULL, and for a column that is not there.
// Email is never NULL.
type Row struct {
	Merchant, Order     int64
	Email, Note, Coupon string
	// Home is the schema of a row that is in a tenant's, and the shard of a local row.
	Home string
}

// Table is the shape that the row needs.
func (r Row) Table() *schema.Table {
	if r.Coupon != "" {
		return OrdersWithCoupon
	}
	return Orders
}

// Tuple gives the row in a shape of Orders.
func (r Row) Tuple(table *schema.Table) schema.Tuple {
	values := map[string]string{
		"order_id": strconv.FormatInt(r.Order, 10), "email": r.Email, "note": r.Note, "coupon": r.Coupon,
		schema.SchemaColumn: r.Home,
	}
	if r.Merchant != 0 {
		values["merchant_id"] = strconv.FormatInt(r.Merchant, 10)
	}
	tuple := make(schema.Tuple, len(table.Columns))
	for name, text := range values {
		if i := table.Find(name); i >= 0 && text != "" {
			tuple[i] = []byte(text)
		}
	}
	return tuple
}

// ParseRow reads a JSON object that has a row's values under the names of their columns, renamed or not.
// shard is the one that the target says the row is from.
func ParseRow(t testing.TB, object []byte, shard string) Row {
	var columns struct {
		Merchant int64  `json:"merchant_id"`
		Tenant   int64  `json:"tenant_id"`
		Order    int64  `json:"order_id"`
		Schema   string `json:"_schema"`

		Email, Address, Note, Memo, Coupon string
	}
	require.NoError(t, json.Unmarshal(object, &columns))
	row := Row{
		Merchant: cmp.Or(columns.Merchant, columns.Tenant), Order: columns.Order, Coupon: columns.Coupon,
		Email: cmp.Or(columns.Address, columns.Email), Note: cmp.Or(columns.Memo, columns.Note),
	}
	if row.Merchant == 0 {
		row.Home = cmp.Or(columns.Schema, shard)
	}
	return row
}

// Config describes a pipeline that captures Orders from the shards a and b. It names no server and no target.
func Config(name string) *config.Config {
	return &config.Config{
		Name:   name,
		Shards: map[string]config.Shard{"a": {}, "b": {}},
		Tables: map[string]config.Table{Orders.Name: {Schema: "public", Relation: "orders", ShardKey: Orders.ShardKey}},
	}
}

// Shapes is what Plan takes, for shards that have these tables.
func Shapes(tables ...*schema.Table) map[string][]*schema.Table {
	shapes := map[string][]*schema.Table{}
	for _, table := range tables {
		shapes[table.Name] = append(shapes[table.Name], table)
	}
	return shapes
}

// Batch is the changes as one view's work, with no checkpoint.
func Batch(view sink.View, changes ...*sink.Change) *sink.Batch {
	return &sink.Batch{Work: []*sink.Work{{View: view, Changes: changes}}}
}
