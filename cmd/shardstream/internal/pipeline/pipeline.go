// Package pipeline opens the servers that a configuration names, and holds what several commands do with them:
// resolving --table and --shard, reading the shards' tables, queueing backfills, and waiting for targets to catch up.
// The other workflows build on it, and it imports none of them.
//
// Read pipeline.go first, then targets.go, which is the registry of targets, and wait.go.
package pipeline

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// RequestTimeout bounds one request to one server, so that a server which hangs is reported rather than waited for.
const RequestTimeout = 10 * time.Second

// Pipeline is a configuration with clients for all of its servers. They connect on demand.
type Pipeline struct {
	Config  *config.Config
	Kafka   *broker.Client
	Shards  source.Shards
	Control *control.DB
	// Targets are in the order of the registry.
	Targets []managed.Target
	Log     zerolog.Logger
}

// Open contacts no server, so it fails only for a mistake in the configuration or in a file that it names.
func Open(cfg *config.Config, log zerolog.Logger) (*Pipeline, error) {
	kafka, errKafka := broker.New(cfg)
	shards, errShards := source.OpenAll(cfg)
	db, errControl := control.Open(cfg)
	targets, errTargets := openTargets(cfg, shards)
	p := &Pipeline{Config: cfg, Kafka: kafka, Shards: shards, Control: db, Targets: targets, Log: log}
	if err := cmp.Or(errKafka, errShards, errControl, errTargets); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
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

// Placement reads the placement once, from the control database and the shards. If none of them gives one, the watcher
// holds the placement in the configuration file.
func (p *Pipeline) Placement(ctx context.Context) *control.Watcher {
	watcher := control.NewWatcher(p.Control, p.Config)
	if err := watcher.Refresh(ctx); err != nil && p.Config.Placement != nil && watcher.Placement().Epoch == 0 {
		p.Log.Warn().Err(err).Msg("using the placement in the configuration file")
	}
	return watcher
}

// IsApplied tells whether this configuration is the one that setup last applied.
func (p *Pipeline) IsApplied(ctx context.Context) (bool, error) {
	applied, err := p.Control.Setting(ctx, control.AppliedConfig)
	return applied == p.Config.Fingerprint(), blame.On("control database", err)
}

// ShardNamed finds a shard of the configuration.
func (p *Pipeline) ShardNamed(name string) (*source.Shard, error) {
	if shard := p.Shards[name]; shard != nil {
		return shard, nil
	}
	return nil, blame.Usagef("there is no shard %q; there are %s", name, strings.Join(p.Config.ShardNames(), ", "))
}

// ShardList gives the shards in the order of their names.
func (p *Pipeline) ShardList() []*source.Shard {
	return lists.Map(lists.Keys(p.Shards), func(name string) *source.Shard { return p.Shards[name] })
}
