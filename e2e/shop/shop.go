// Package shop is the reference workload: a marketplace sharded by merchant_id.
//
// shop.sql has the tables and shop.go fills them. load.go writes to fixed shards, and routed.go follows a move.
package shop

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/schema/placement"
)

// Schema creates the shop's tables on one shard.
//
//go:embed shop.sql
var Schema string

// Tables and Indexes are the shop's part of a configuration, in YAML.
const (
	Tables = `{
  merchants: {shard_key: merchant_id}, orders: {shard_key: merchant_id}, order_items: {shard_key: merchant_id}}`
	Indexes = `{
  orders_by_email: {table: orders, columns: [customer_email], normalize: [trim, lower], include: [status]},
  merchants_by_email: {table: merchants, columns: [owner_email], normalize: [trim, lower], unique: true}}`
)

// Shop is the data of all shards, placed on the default ring.
type Shop struct {
	Shards map[string]*pgxpool.Pool
	// Merchants are numbered from 1, and Customers from 0.
	Merchants, Customers int

	ring *placement.Ring
}

// New describes a shop whose shards have the Schema.
func New(shards map[string]*pgxpool.Pool, merchants, customers int) (*Shop, error) {
	ring, err := placement.NewRing(placement.RingSpec{}, slices.Collect(maps.Keys(shards)))
	return &Shop{Shards: shards, Merchants: merchants, Customers: customers, ring: ring}, err
}

// ShardOf names the merchant's shard.
func (s *Shop) ShardOf(merchant int) string { return s.ring.Owner([]byte(strconv.Itoa(merchant))) }

// Email is a customer's address in its normalised form.
func Email(customer int) string { return fmt.Sprintf("customer%d@example.com", customer) }

// orderValues makes the columns of order n of merchant m after its key. Some addresses need normalising.
const orderValues = `
	CASE WHEN n % 50 = 49 THEN NULL WHEN n % 7 = 0 THEN ' Customer' || c || '@Example.com'
		ELSE 'customer' || c || '@example.com' END,
	'Customer ' || c, (ARRAY['new', 'paid', 'shipped'])[1 + n % 3], (500 + (n * 37 + m * 11) % 30000) / 100.0,
	(ARRAY['leave the parcel at the door', 'gift wrap, please', NULL, 'call before delivery', 'fragile glass inside'])
		[1 + (n + m) % 5],
	jsonb_build_object('channel', (ARRAY['web', 'app'])[1 + n % 2], 'items', 1 + n % 4)`

// Fill inserts the merchants and about as many orders as asked for, with an item for every fourth.
func (s *Shop) Fill(ctx context.Context, orders int) error {
	owned := map[string][]int{}
	for m := 1; m <= s.Merchants; m++ {
		owned[s.ShardOf(m)] = append(owned[s.ShardOf(m)], m)
	}
	g, ctx := errgroup.WithContext(ctx)
	for name, merchants := range owned {
		g.Go(func() error {
			var batch pgx.Batch
			batch.Queue(`INSERT INTO merchants
				SELECT m, 'Merchant ' || m, 'owner' || m || '@example.com', (ARRAY['DE', 'US', 'VN'])[1 + m % 3]
				FROM unnest($1::bigint[]) m`, merchants)
			batch.Queue(`INSERT INTO orders SELECT m, n, `+orderValues+`, now() - n * interval '1 hour'
				FROM unnest($1::bigint[]) m, generate_series(1, $2::bigint) n,
					LATERAL (SELECT (m * 7919 + n * 104729) % $3::bigint AS c) customer`,
				merchants, orders/s.Merchants, s.Customers)
			batch.Queue(`INSERT INTO order_items (merchant_id, order_id, sku, quantity, price)
				SELECT merchant_id, order_id, 'sku-' || order_id % 100, 1, total FROM orders WHERE order_id % 4 = 0`)
			if err := s.Shards[name].SendBatch(ctx, &batch).Close(); err != nil {
				return err
			}
			_, err := s.Shards[name].Exec(ctx, `ANALYZE merchants, orders, order_items`)
			return err
		})
	}
	return g.Wait()
}
