package main

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// claims reserves keys that are all free. Its peer is the least that any reservation needs: one durable insert.
func claims(ctx context.Context, b *bench) (outcome, error) {
	const claimRate = "claims/s"
	rows, length := b.sized(100_000), b.lasting(2*time.Second)
	f, err := b.newFilledFleet(ctx, overShards(2), rows)
	if err != nil {
		return outcome{}, err
	}
	p, err := b.newPipeline(ctx, f, indexOver(object{"columns": []string{"customer_email"}, "unique": true}, f.store))
	if err != nil {
		return outcome{}, err
	}
	running, err := p.startLoaded(ctx)
	if err != nil {
		return outcome{}, err
	}
	clients, err := b.dialLookups(ctx, running, 32)
	if err != nil {
		return outcome{}, err
	}
	var keys atomic.Int64
	saturating := func(name string, reserve func(context.Context, *lookupClient, int64) error) contender {
		return contender{name, func(ctx context.Context, _ int) (sample, error) {
			m := startMeter(postgresAccount(f.store))
			granted, err := saturate(clients, func(c *lookupClient) error {
				return reserve(ctx, c, keys.Add(1))
			}, length)
			return m.read().throughput(claimRate, granted), err
		}}
	}
	if err := f.store.exec(ctx,
		`CREATE TABLE reserved (key text COLLATE "C" PRIMARY KEY, owner text NOT NULL)`); err != nil {
		return outcome{}, err
	}
	return b.compare(ctx, fmt.Sprintf("free keys beside %s taken ones, %d clients for %s",
		count(rows), len(clients), length), []contender{
		saturating(ours, func(_ context.Context, c *lookupClient, n int64) error {
			return c.post("claims", fmt.Appendf(nil,
				`{"key": "new%d@example.com", "owner": ["1", "-%[1]d"], "ttl": "1h"}`, n), http.StatusCreated)
		}),
		saturating("one insert", func(ctx context.Context, _ *lookupClient, n int64) error {
			_, err := f.store.Exec(ctx, "INSERT INTO reserved VALUES ($1, $2)",
				fmt.Sprintf("new%d@example.com", n), fmt.Sprint("1:-", n))
			return err
		}),
	})
}
