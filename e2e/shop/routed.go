package shop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/schema/placement"
)

// FirstRoutedOrder is below the id of every order that a RoutedLoad places, and above those of Fill.
const FirstRoutedOrder = 1 << 40

// RoutedLoad is clients that follow /v1/placement and retry on NOT_OWNER, as an application does during a move.
// Each write places an order with an item, deletes one of the merchant's first hundred orders but the very
// first, and adds 1 to the total of that one.
type RoutedLoad struct {
	// API gives the root URL of a process with the api role. It may change, and need not always answer.
	API       func() string
	Shards    map[string]*pgxpool.Pool
	Merchants int
	Clients   int
	// PerSecond is for all clients together.
	PerSecond float64
	Seed      uint64

	// Acknowledged counts the writes so far.
	Acknowledged atomic.Int64

	routes atomic.Pointer[placement.Routes]
	orders atomic.Int64
}

// RoutedWrite is a write that was acknowledged.
type RoutedWrite struct {
	Merchant int
	Order    int64
	// Shard accepted it, after Refusals by shards that did not own the merchant.
	Shard    string
	Refusals int
	// Latency is from Started to the acknowledgement, retries included.
	Started time.Time
	Latency time.Duration
}

const routedWrite = `
	WITH placed AS (
		INSERT INTO orders SELECT m, n, ` + orderValues +
	` FROM (VALUES ($1::bigint, $2::bigint, $3::bigint)) v(m, n, c) RETURNING *),
	item AS (
		INSERT INTO order_items (merchant_id, order_id, sku, quantity, price)
		SELECT merchant_id, order_id, 'sku-1', 1, total FROM placed),
	deleted AS (DELETE FROM orders WHERE merchant_id = $1 AND order_id = 2 + $3 % 99)
	UPDATE orders SET total = total + 1 WHERE merchant_id = $1 AND order_id = 1`

// Run writes until the context ends or a write fails for any other reason than NOT_OWNER.
func (l *RoutedLoad) Run(ctx context.Context) (writes []RoutedWrite, err error) {
	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go l.follow(following)
	pace := rate.NewLimiter(rate.Limit(l.PerSecond), l.Clients)
	var mu sync.Mutex
	clients, ctx := errgroup.WithContext(ctx)
	for client := range l.Clients {
		random := rand.New(rand.NewPCG(l.Seed, uint64(client)))
		clients.Go(func() error {
			for pace.Wait(ctx) == nil {
				if l.routes.Load() == nil {
					continue
				}
				// A write is not cancelled, so that none can commit after Run has returned.
				write, err := l.write(following, 1+random.IntN(l.Merchants), random.IntN(100_000))
				if err != nil {
					return err
				}
				mu.Lock()
				writes = append(writes, write)
				mu.Unlock()
				l.Acknowledged.Add(1)
			}
			return nil
		})
	}
	err = clients.Wait()
	return writes, err
}

func (l *RoutedLoad) write(ctx context.Context, merchant, customer int) (RoutedWrite, error) {
	w := RoutedWrite{Merchant: merchant, Order: FirstRoutedOrder + l.orders.Add(1), Started: time.Now()}
	for w.Shard, _ = l.routes.Load().WriteOwner(strconv.Itoa(merchant)); ; w.Refusals++ {
		_, err := l.Shards[w.Shard].Exec(ctx, routedWrite, merchant, w.Order, customer)
		refusal, refused := placement.AsNotOwner(err)
		w.Latency = time.Since(w.Started)
		if !refused || w.Latency > 2*time.Minute {
			return w, err
		}
		// Two shards name each other while a cutover is half done.
		w.Shard = refusal.Owner
		time.Sleep(time.Duration(min(w.Refusals, 20)) * time.Millisecond)
	}
}

func (l *RoutedLoad) follow(ctx context.Context) {
	for epoch := int64(0); ctx.Err() == nil; {
		routing, err := FetchRouting(ctx, l.API(), epoch)
		routes, errCompile := routing.Compile()
		if errors.Join(err, errCompile) != nil || routing.Epoch <= epoch {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		epoch = routing.Epoch
		l.routes.Store(routes)
	}
}

// FetchRouting waits up to a few seconds for a placement above an epoch.
func FetchRouting(ctx context.Context, api string, after int64) (routing placement.Routing, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		fmt.Sprintf("%s/v1/placement?after_epoch=%d&timeout=5s", api, after), nil)
	if err != nil {
		return routing, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return routing, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return routing, fmt.Errorf("GET /v1/placement: %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&routing)
	return routing, err
}
