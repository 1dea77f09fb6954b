package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/capture"
	"github.com/shardstream/shardstream/gsi/api"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Roles are the parts that a process can run.
var Roles = []string{"capture", "gsi", "search", "analytics", "reshard", "api"}

const (
	reloadPoll    = time.Second
	shutdownGrace = 5 * time.Second
	ballastBytes  = 16 << 20
)

// Process is one `shardstream run`.
type Process struct {
	// Load reads the configuration, at the start and again when setup has applied another.
	Load  func() (*config.Config, error)
	Roles []string
	// Listen overrides api.listen. A process without the api role listens only if it is set.
	Listen string
	Log    zerolog.Logger

	handler atomic.Pointer[http.Handler]
}

// Run works until the context ends. Once it has started, no server's failure ends it.
func (r *Process) Run(ctx context.Context) error {
	for _, role := range r.Roles {
		if !slices.Contains(Roles, role) {
			return Usage(fmt.Sprintf("there is no role %q; there are %s", role, strings.Join(Roles, ", ")))
		}
	}
	cfg, err := r.Load()
	if err != nil {
		return err
	}
	if r.has("api") && r.Listen == "" {
		r.Listen = cfg.API.Listen
	}
	if r.has("api") {
		// The API keeps almost nothing, so Go would collect garbage every few hundred lookups. This counts as kept, and is never touched.
		defer runtime.KeepAlive(make([]byte, ballastBytes))
	}
	p, err := r.open(cfg)
	if err != nil {
		return err
	}
	placement := r.route(ctx, p)
	stopServing, err := r.serve(cfg.API.TLS)
	if err != nil {
		p.Close()
		return err
	}
	for {
		working, stop := context.WithCancel(ctx)
		var workers sync.WaitGroup
		r.start(working, p, placement, &workers)
		workers.Go(func() { placement.Run(working, r.Log) })
		next := r.awaitReload(ctx, p)
		if next != nil {
			placement = r.route(ctx, next)
		} else {
			stopServing()
		}
		stop()
		workers.Wait()
		if next == nil {
			p.Close()
			return nil
		}
		time.AfterFunc(shutdownGrace, p.Close) // requests may still be using it
		p = next
	}
}

func (r *Process) has(role string) bool { return slices.Contains(r.Roles, role) }

func (r *Process) open(cfg *config.Config) (*Pipeline, error) {
	if err := cfg.API.CheckListen(r.Listen); r.Listen != "" && err != nil {
		return nil, Usage("--listen " + err.Error())
	}
	return Open(cfg, r.Log)
}

// route points the HTTP server at a pipeline.
func (r *Process) route(ctx context.Context, p *Pipeline) *control.Watcher {
	server := &api.Server{Config: p.Config, Placement: control.NewWatcher(p.Control, p.Config), Log: r.Log.With().Str("role", "api").Logger()}
	if r.has("api") {
		server.Placement = p.Placement(ctx)
		server.Finder = p.Finder(server.Placement)
		p.serveStatus(ctx, server)
	}
	r.handler.Store(new(server.Handler()))
	return server.Placement
}

func (r *Process) start(ctx context.Context, p *Pipeline, placement *control.Watcher, workers *sync.WaitGroup) {
	if r.has("reshard") {
		workers.Go(func() { p.Resharder().Run(ctx) })
	}
	fleet := p.fleet(placement)
	for _, shard := range p.Shards {
		if r.has("capture") {
			reader := &capture.Reader{
				Config: p.Config, Kafka: p.Kafka, Shard: shard, Fleet: fleet,
				Log: r.Log.With().Str("shard", shard.Name).Logger(),
			}
			workers.Go(func() { reader.Run(ctx) })
		}
	}
	upkeeps := map[string]*upkeep{}
	for _, target := range p.Targets {
		if !r.has(kind(target)) {
			continue
		}
		views := upkeeps[kind(target)]
		if views == nil {
			views = p.newUpkeep(kind(target))
			upkeeps[kind(target)] = views
			workers.Go(func() { views.run(ctx) })
		}
		log := r.Log.With().Str("target", target.Name()).Logger()
		consumer := &sink.Consumer{Config: p.Config, Kafka: p.Kafka, Target: target, Shards: p.Shards, Reshaped: views.wake, Log: log}
		workers.Go(func() { consumer.Run(ctx) })
		workers.Go(func() { managed.Maintain(ctx, target, log) })
	}
}

// awaitReload gives the next pipeline once the file holds a configuration that setup has applied, or nil when the context ends.
func (r *Process) awaitReload(ctx context.Context, p *Pipeline) *Pipeline {
	for warned := ""; retry.Sleep(ctx, reloadPoll) == nil; {
		limited, cancel := context.WithTimeout(ctx, askTimeout)
		applied, err := p.Control.Setting(limited, control.AppliedConfig)
		cancel()
		if err != nil || applied == "" || applied == p.Config.Fingerprint() {
			continue
		}
		next, err := r.reload(applied)
		if err == nil {
			r.Log.Info().Msg("taking up the configuration that setup applied")
			return next
		}
		if warned != applied {
			warned = applied
			r.Log.Warn().Err(err).Msg("running with another configuration than the one that was last set up")
		}
	}
	return nil
}

func (r *Process) reload(applied string) (*Pipeline, error) {
	cfg, err := r.Load()
	if err != nil {
		return nil, err
	}
	if cfg.Fingerprint() != applied {
		return nil, errors.New("update this process's file, or run `shardstream setup` with it")
	}
	return r.open(cfg)
}
