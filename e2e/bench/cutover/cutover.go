// Package cutover measures what a move costs the application's writers.
package cutover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/shop"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	merchants = 20
	clients   = 16
	warmUp    = 2 * time.Second
	// largeKey is the first merchant that is tried for the cost of a key which the fence has to hash.
	largeKey = 1 << 40
)

// Options say where to measure, and how much. The servers are left with what was created on them.
type Options struct {
	// Binary is the path of shardstream, and Dir a folder for its files.
	Binary, Dir string
	// Postgres hosts both shards and the index store. Its commits count in the pause, so it should be durable.
	Postgres *stack.Postgres
	Kafka    *stack.Kafka
	// Cutovers take one merchant of twenty to the other shard and back, under PerSecond writes to all of them.
	Cutovers  int
	PerSecond float64
}

// Figures are latencies as the writers timed them, retries included.
type Figures struct {
	// Pauses has, in ascending order, each cutover's slowest write to the moving merchant. Attempts that gave up count.
	Pauses                    []time.Duration
	MedianPause, P99, Longest time.Duration
	// LongestBystander is the slowest write to any other merchant over all cutovers. LongestCalm is the slowest over as
	// long a time with no cutover, since the slowest of more writes is slower.
	LongestBystander, LongestCalm time.Duration
	// PerSecond is the rate that was reached.
	PerSecond float64
	// Small and Large are the fence's cost for a serial tenant id, and for any other key.
	Small, Large Cost
}

// Cost is the server's time for a one-row update of a key that is not moving, without its commit.
type Cost struct{ Unfenced, Fenced time.Duration }

// Ratio is how many times as long the fence makes it.
func (c Cost) Ratio() float64 { return float64(c.Fenced) / float64(c.Unfenced) }

type span struct{ from, to time.Time }

// Measure runs a pipeline of its own with the default settings.
func Measure(ctx context.Context, o Options) (f Figures, err error) {
	p, err := start(ctx, o)
	if err != nil {
		return f, err
	}
	defer p.stop()
	mover := 1
	for p.shop.ShardOf(mover) != "s1" {
		mover++
	}
	load := &shop.RoutedLoad{
		API: func() string { return p.api }, Shards: p.shop.Shards, Merchants: merchants, Clients: clients,
		PerSecond: o.PerSecond,
	}
	writing, stop := context.WithCancel(ctx)
	defer stop()
	var writes []shop.RoutedWrite
	written := make(chan error, 1)
	go func() {
		var err error
		writes, err = load.Run(writing)
		written <- err
	}()
	baseline, cutovers, err := p.moveBackAndForth(ctx, mover)
	stop()
	if err = errors.Join(err, <-written); err != nil {
		return f, err
	}

	moving, other := func(merchant int) bool { return merchant == mover }, func(merchant int) bool {
		return merchant != mover
	}
	for _, cutover := range cutovers {
		f.Pauses = append(f.Pauses, slowest(writes, cutover, moving))
	}
	slices.Sort(f.Pauses)
	n := len(f.Pauses)
	f.MedianPause, f.P99, f.Longest = f.Pauses[n/2], f.Pauses[(99*n+99)/100-1], f.Pauses[n-1]
	f.LongestBystander, f.LongestCalm = slowest(writes, span{cutovers[0].from, cutovers[n-1].to}, other),
		slowest(writes, baseline, other)
	f.PerSecond = float64(len(writes)) / writes[len(writes)-1].Started.Sub(writes[0].Started).Seconds()
	if f.Small, err = p.triggerCost(ctx, mover+1); err != nil {
		return f, err
	}
	f.Large, err = p.triggerCost(ctx, largeKey)
	return f, err
}

func (p *pipeline) moveBackAndForth(ctx context.Context, mover int) (calm span, cutovers []span, err error) {
	if err = p.command(ctx, "reshard", "start", "--key", strconv.Itoa(mover), "--to", "s2", "--wait"); err == nil {
		err = retry.Sleep(ctx, warmUp)
	}
	for i := 0; err == nil && i < max(1, p.Cutovers); i++ {
		from := time.Now()
		err = p.command(ctx, "reshard", []string{"switch-writes", "rollback"}[i%2], "--timeout", "2m")
		cutovers = append(cutovers, span{from, time.Now()})
	}
	if err != nil {
		return calm, nil, err
	}
	calm = span{time.Now(), time.Now().Add(time.Since(cutovers[0].from))}
	return calm, cutovers, retry.Sleep(ctx, time.Until(calm.to))
}

func slowest(writes []shop.RoutedWrite, within span, counts func(merchant int) bool) (latency time.Duration) {
	for _, w := range writes {
		if counts(w.Merchant) && !w.Started.Before(within.from) && w.Started.Before(within.to) {
			latency = max(latency, w.Latency)
		}
	}
	return latency
}

// triggerCost takes the best of some rounds of updates with the fence's triggers off and on, for the first merchant
// from stayer up that is on s1. Each round is rolled back.
func (p *pipeline) triggerCost(ctx context.Context, stayer int) (Cost, error) {
	const rounds, updates = 15, 2000
	for p.shop.ShardOf(stayer) != "s1" {
		stayer++
	}
	best := [2]time.Duration{time.Hour, time.Hour}
	for round := range 2 * rounds {
		tx, err := p.shop.Shards["s1"].Begin(ctx)
		if err != nil {
			return Cost{}, err
		}
		_, err = tx.Exec(ctx, fmt.Sprintf(`INSERT INTO merchants VALUES (%d, '', '', '') ON CONFLICT DO NOTHING;
			INSERT INTO orders SELECT %[1]d, -n, NULL, '', '', 0 FROM generate_series(1, %d) n`, stayer, updates))
		if round%2 == 0 && err == nil {
			_, err = tx.Exec(ctx, `ALTER TABLE orders DISABLE TRIGGER USER`)
		}
		started := time.Now()
		if err == nil {
			_, err = tx.Exec(ctx, fmt.Sprintf(`DO $$ BEGIN FOR n IN 1..%d LOOP
				UPDATE orders SET total = total + 1 WHERE merchant_id = %d AND order_id = -n; END LOOP; END $$`,
				updates, stayer))
		}
		best[round%2] = min(best[round%2], time.Since(started)/updates)
		if err = errors.Join(err, tx.Rollback(ctx)); err != nil {
			return Cost{}, err
		}
	}
	return Cost{best[0], best[1]}, nil
}
