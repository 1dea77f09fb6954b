package shop

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/gsi/client"
)

// Load is clients that insert, update, rekey and delete orders at random.
type Load struct {
	Clients int
	// PerSecond is for all clients together.
	PerSecond float64
	// Orders bounds the order ids that each merchant uses.
	Orders int
	Seed   uint64
	// Router, if set, finds each merchant's shard in place of the shop's fixed ring.
	Router *client.Router

	Writes atomic.Int64
}

// Each statement takes a merchant, an order and a customer, and touches one order.
var statements = []string{
	`INSERT INTO orders SELECT m, n, ` + orderValues +
		` FROM (VALUES ($1::bigint, $2::bigint, $3::bigint)) v(m, n, c) ON CONFLICT DO NOTHING`,
	`WITH placed AS (
		INSERT INTO orders SELECT m, n, ` + orderValues +
		` FROM (VALUES ($1::bigint, $2::bigint, $3::bigint)) v(m, n, c) ON CONFLICT DO NOTHING RETURNING *)
	 INSERT INTO order_items (merchant_id, order_id, sku, quantity, price)
	 SELECT merchant_id, order_id, 'sku-1', 1, total FROM placed`,
	`UPDATE orders SET status = (ARRAY['paid', 'shipped', 'returned'])[1 + $3::int % 3]
		WHERE merchant_id = $1 AND order_id = $2`,
	`UPDATE orders SET total = total + $3::int % 100 / 100.0 WHERE merchant_id = $1 AND order_id = $2`,
	`UPDATE orders SET customer_email = 'customer' || $3::int || '@example.com'
		WHERE merchant_id = $1 AND order_id = $2`,
	`DELETE FROM orders WHERE merchant_id = $1 AND order_id = $2 AND $3::int >= 0`,
	`UPDATE order_items SET item_id = DEFAULT, quantity = 1 + $3::int % 5 WHERE merchant_id = $1 AND order_id = $2`,
}

// Run writes until the context ends or a write fails.
func (l *Load) Run(ctx context.Context, s *Shop) error {
	pace := rate.NewLimiter(rate.Limit(l.PerSecond), l.Clients)
	var clients errgroup.Group
	for n := range l.Clients {
		random := rand.New(rand.NewPCG(l.Seed, uint64(n)))
		clients.Go(func() error {
			for pace.Wait(ctx) == nil {
				merchant := 1 + random.IntN(s.Merchants)
				statement := statements[random.IntN(len(statements))]
				order, customer := 1+random.IntN(l.Orders), random.IntN(s.Customers)
				// A write is not cancelled, so that none can commit after Run has returned.
				err := l.exec(context.WithoutCancel(ctx), s, merchant, statement, merchant, order, customer)
				if err != nil {
					return err
				}
				l.Writes.Add(1)
			}
			return nil
		})
	}
	return clients.Wait()
}

func (l *Load) exec(ctx context.Context, s *Shop, merchant int, sql string, args ...any) error {
	if l.Router == nil {
		_, err := s.Shards[s.ShardOf(merchant)].Exec(ctx, sql, args...)
		return err
	}
	_, err := l.Router.Write(ctx, strconv.Itoa(merchant), func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
	return err
}
