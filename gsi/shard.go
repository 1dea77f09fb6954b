package gsi

import (
	"context"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// nudgeSpacing bounds what tokens cost a shard and the stream, however many requests carry one.
	nudgeSpacing = 2 * time.Millisecond
	// sparedConnections are kept from reads of rows, which can be slow, for capture and for nudges.
	sparedConnections = 3
)

// watchedShard is a shard as requests use it.
type watchedShard struct {
	*source.Shard
	config *config.Config
	tip    shared[source.Tip]
	nudge  shared[struct{}]

	readers queue
	slots   chan struct{}
	shapes  shapeCache
	// By table, drains holds a *drain, and uptakes a *shared[source.Uptake].
	drains, uptakes sync.Map
}

func watchShard(cfg *config.Config, shard *source.Shard) *watchedShard {
	w := &watchedShard{
		Shard: shard, config: cfg, readers: queue{what: "shard " + shard.Name, limit: cfg.API.MaxWaiting},
		slots: make(chan struct{}, max(1, shard.MaxConnections()-sparedConnections)),
	}
	w.shapes.shapes = map[relation]*rowShape{}
	w.tip.ask = shard.Tip
	w.nudge.ask = func(ctx context.Context) (struct{}, error) { return struct{}{}, shard.Nudge(ctx) }
	w.nudge.spacing = nudgeSpacing
	return w
}

func (w *watchedShard) named(err error) error { return blame.On("shard "+w.Name, err) }

// eachSource works on all shards that a table is captured from, at once.
func (f *Finder) eachSource(table string, do func(*watchedShard) error) error {
	shards := map[string]*watchedShard{}
	for _, name := range source.Of(f.config, table) {
		shards[name] = f.shards[name]
	}
	return inParallel(shards, func(_ string, shard *watchedShard) error { return do(shard) })
}
