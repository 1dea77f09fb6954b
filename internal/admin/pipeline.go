// Package admin holds the workflows behind the commands: each coordinates shards, Kafka and targets.
package admin

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/clickhouse"
	"github.com/shardstream/shardstream/sink/elastic"
	"github.com/shardstream/shardstream/sink/managed"
)

// askTimeout bounds one question to one server, so that a silent one is reported rather than waited for.
const askTimeout = 10 * time.Second

// Pipeline is a configuration with access to all of its servers. It connects on demand.
type Pipeline struct {
	Config  *config.Config
	Kafka   *broker.Client
	Shards  source.Shards
	Control *control.DB
	// Targets has the Stores first, then search and analytics.
	Targets []managed.Target
	Stores  []*gsi.Store
	Log     zerolog.Logger
}

// Open fails only for what is wrong in the configuration or its files.
func Open(cfg *config.Config, log zerolog.Logger) (*Pipeline, error) {
	p := &Pipeline{Config: cfg, Log: log}
	if err := p.open(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Pipeline) open() (err error) {
	if p.Kafka, err = broker.New(p.Config); err != nil {
		return err
	}
	if p.Shards, err = source.OpenAll(p.Config); err != nil {
		return err
	}
	if p.Control, err = control.Open(p.Config); err != nil {
		return err
	}
	for _, name := range p.Config.StoreNames() {
		store, err := gsi.OpenStore(p.Config, name)
		if err != nil {
			return err
		}
		p.Stores, p.Targets = append(p.Stores, store), append(p.Targets, store)
	}
	if p.Config.Search != nil {
		search, err := elastic.Open(p.Config, p.repair)
		if err != nil {
			return err
		}
		p.Targets = append(p.Targets, search)
	}
	if p.Config.Analytics != nil {
		analytics, err := clickhouse.Open(p.Config)
		if err != nil {
			return err
		}
		p.Targets = append(p.Targets, analytics)
	}
	return nil
}

// Close closes all connections.
func (p *Pipeline) Close() {
	var closing sync.WaitGroup
	closing.Go(p.Shards.Close)
	for _, target := range p.Targets {
		closing.Go(target.Close)
	}
	if p.Control != nil {
		pg.Close(p.Control.Pool)
	}
	if p.Kafka != nil {
		p.Kafka.Close()
	}
	closing.Wait()
}

func (p *Pipeline) repair(ctx context.Context, name string, scope schema.Scope) error {
	shard := p.Shards[name]
	if shard == nil {
		return nil // it has been removed, with its rows
	}
	_, err := shard.QueueBackfills(ctx, shard, scope)
	return err
}

// Finder answers lookups with the placement that the watcher holds.
func (p *Pipeline) Finder(placement *control.Watcher) *gsi.Finder {
	return gsi.NewFinder(p.Config, p.Stores, p.Shards, placement)
}

// Placement reads the recorded placement once. Without one, or without the control database, it is the file's.
func (p *Pipeline) Placement(ctx context.Context) *control.Watcher {
	watcher := control.NewWatcher(p.Control, p.Config)
	if err := watcher.Refresh(ctx); err != nil && p.Config.Placement != nil {
		p.Log.Warn().Err(err).Msg("using the placement in the configuration file")
	}
	return watcher
}

// Usage is a mistake in how a command was called.
type Usage = reshard.Usage

// TargetsNamed picks one target, all index stores for "gsi", or all targets for "".
func (p *Pipeline) TargetsNamed(given string) ([]managed.Target, error) {
	var picked []managed.Target
	var names []string
	for _, target := range p.Targets {
		if names = append(names, target.Name()); schema.Addresses(given, target.Name()) {
			picked = append(picked, target)
		}
	}
	if len(picked) == 0 {
		return nil, Usage(fmt.Sprintf("there is no target %q; there are %s", given, strings.Join(names, ", ")))
	}
	return picked, nil
}

// ShardNamed finds a shard of the configuration.
func (p *Pipeline) ShardNamed(name string) (*source.Shard, error) {
	if shard := p.Shards[name]; shard != nil {
		return shard, nil
	}
	return nil, Usage(fmt.Sprintf("there is no shard %q; there are %s", name, strings.Join(p.Config.ShardNames(), ", ")))
}

// kind is the role that runs a target.
func kind(target sink.Target) string {
	name, _, _ := strings.Cut(target.Name(), ".")
	return name
}

// each does the same for all items at once, and keeps their order.
func each[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = do(item) })
	}
	all.Wait()
	return results
}

func (p *Pipeline) shardList() []*source.Shard {
	var shards []*source.Shard
	for _, name := range p.Config.ShardNames() {
		shards = append(shards, p.Shards[name])
	}
	return shards
}

// databaseURLs has every Postgres database, under its name in a Plan.
func (p *Pipeline) databaseURLs() map[string]string {
	urls := map[string]string{"control database": p.Config.Control.URL}
	for name, shard := range p.Config.Shards {
		urls["shard "+name] = shard.URL
	}
	for name, store := range p.Config.GSI.Stores {
		urls["gsi."+name] = store.URL
	}
	return urls
}
