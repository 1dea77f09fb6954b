package starter

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// samplesAtOnce bounds the queries that run on a shard together.
	samplesAtOnce = 4
	// shardTimeout ends the wait for a shard that has stopped answering.
	shardTimeout = 2 * time.Minute
)

// sampling is the session settings that keep a sample from loading a shard, or from queueing behind a migration.
var sampling = map[string]string{"statement_timeout": "5s", "lock_timeout": "1s", "default_transaction_read_only": "on"}

// fleet is the shards, in the order of the command line.
type fleet struct {
	cfg    *config.Config
	shards []*source.Shard
	// samples has a pool for each shard, with the sampling settings.
	samples []*pgxpool.Pool
}

// open makes two pools for each shard, which connect on demand. The caller closes the fleet even after an error.
func (f *fleet) open() error {
	for i := range len(f.cfg.Shards) {
		shard, err := source.Open(f.cfg, shardName(i))
		if err != nil {
			return err
		}
		f.shards = append(f.shards, shard)
		pool, err := pg.Open(shard.URL, samplesAtOnce, sampling)
		if err != nil {
			return err
		}
		f.samples = append(f.samples, pool)
	}
	return nil
}

func (f *fleet) close() {
	for _, shard := range f.shards {
		shard.Close()
	}
	for _, pool := range f.samples {
		pg.Close(pool)
	}
}

// askAll calls ask for every shard at once, and returns the results in the shards' order.
func askAll[T any](ctx context.Context, f *fleet, ask func(ctx context.Context, shard int) (T, error)) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	answers := make([]T, len(f.shards))
	var group errgroup.Group
	for i, shard := range f.shards {
		group.Go(func() (err error) {
			answers[i], err = ask(ctx, i)
			return blame.On("shard "+shard.Name, err)
		})
	}
	return answers, group.Wait()
}

// sampleEach visits the items concurrently, samplesAtOnce at a time.
func sampleEach[T any](items []T, visit func(T)) {
	_ = parallel.Each(items, samplesAtOnce, func(item T) error { // no visit fails
		visit(item)
		return nil
	})
}
