package lookup

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// ShardTimeout limits a question that a request can do without, so that a silent server does not hold it up.
	ShardTimeout = time.Second
	// progressSpacing bounds what tokens cost a shard and the stream, however many requests carry one.
	progressSpacing = 2 * time.Millisecond
	// reservedConnections are never used for reads of rows, which can be slow. They are for capture and token waits.
	reservedConnections = 3
)

// watchedShard is a shard, with what concurrent requests share about it.
type watchedShard struct {
	*source.Shard
	config          *config.Config
	walEnd          traffic.Shared[source.WALEnd]
	progressRequest traffic.Shared[struct{}]

	readers     traffic.Queue
	connections *semaphore.Weighted
	// shapes caches a *rowShape for each relation, until a read finds it out of date.
	// It never records that a relation is absent, since no read would notice its return.
	shapes sync.Map
	// captureStarts has a *traffic.Shared[source.CaptureStart] for each table.
	captureStarts sync.Map
}

func watchShard(cfg *config.Config, shard *source.Shard) *watchedShard {
	return &watchedShard{
		Shard: shard, config: cfg,
		walEnd: traffic.Shared[source.WALEnd]{
			Ask: func(ctx context.Context, _ source.WALEnd) (source.WALEnd, error) { return shard.WALEnd(ctx) },
		},
		progressRequest: traffic.Shared[struct{}]{
			Ask: func(ctx context.Context, none struct{}) (struct{}, error) {
				return none, shard.RequestProgress(ctx)
			},
			Spacing: progressSpacing,
		},
		readers:     traffic.Queue{What: "shard " + shard.Name, Limit: cfg.API.MaxWaiting},
		connections: semaphore.NewWeighted(int64(max(1, shard.MaxConnections()-reservedConnections))),
	}
}

func (w *watchedShard) blame(err error) error { return blame.On("shard "+w.Name, err) }

// withConnection runs work once one of the shard's connections is free for reading rows.
func (w *watchedShard) withConnection(ctx context.Context, work func() error) error {
	if err := w.readers.Enter(); err != nil {
		return err
	}
	defer w.readers.Leave()
	if err := w.connections.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.connections.Release(1)
	return work()
}

// eachSource works on each of some tables on all shards that it is captured from, at once.
func (f *Finder) eachSource(tables []string, do func(shard *watchedShard, table string) error) error {
	return parallel.Each(tables, parallel.Unlimited, func(table string) error {
		return parallel.Each(source.ShardsOf(f.config, table), parallel.Unlimited, func(name string) error {
			return do(f.watched[name], table)
		})
	})
}
