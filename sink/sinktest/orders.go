package sinktest

import (
	"strconv"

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

// Row is a row of Orders. The empty string stands for NULL, and for a column that is not there. Email is never NULL.
type Row struct {
	Merchant, Order     int64
	Email, Note, Coupon string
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
	tuple := make(schema.Tuple, len(table.Columns))
	for i, text := range []string{strconv.FormatInt(r.Merchant, 10), strconv.FormatInt(r.Order, 10), r.Email, r.Note, r.Coupon}[:len(tuple)] {
		if text != "" {
			tuple[i] = []byte(text)
		}
	}
	return tuple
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
