// Package daemon is `shardstream run`. It starts the workers of a process's roles, serves HTTP, and switches to a new
// configuration when setup has applied one. In the background it keeps the targets' views in line with the tables.
//
// Read process.go first, then maintenance.go.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/capture"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/audit"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/balance"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Roles are the parts that a process can run. Each kind of target is one.
func Roles() []string {
	return slices.Concat([]string{"capture"}, pipeline.KindNames(), []string{"reshard", "api"})
}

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

	// handler serves requests from the current pipeline. A reload replaces it without closing the listener.
	handler atomic.Pointer[http.Handler]
}

// Run works until the context ends. Once it has started, no server's failure ends it.
func (r *Process) Run(ctx context.Context) error {
	for _, role := range r.Roles {
		if !slices.Contains(Roles(), role) {
			return blame.Usagef("there is no role %q; there are %s", role, strings.Join(Roles(), ", "))
		}
	}
	cfg, err := r.Load()
	if err != nil {
		return err
	}
	if r.has("api") {
		r.Listen = cmp.Or(r.Listen, cfg.API.Listen)
		// The API's live heap is so small that Go would collect garbage every few hundred lookups. This ballast
		// counts as live heap, and takes no physical memory, since it is never touched.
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
		stopWorkers := r.start(ctx, p, placement)
		next := r.awaitReload(ctx, p)
		if next == nil {
			stopServing()
			stopWorkers()
			p.Close()
			return nil
		}
		placement = r.route(ctx, next)
		stopWorkers()
		time.AfterFunc(shutdownGrace, p.Close) // requests may still be using it
		p = next
	}
}

func (r *Process) has(role string) bool { return slices.Contains(r.Roles, role) }

func (r *Process) open(cfg *config.Config) (*pipeline.Pipeline, error) {
	if err := cfg.API.CheckListen(r.Listen); r.Listen != "" && err != nil {
		return nil, blame.Usagef("--listen %v", err)
	}
	return pipeline.Open(cfg, r.Log)
}

// start starts the workers of the process's roles. The function that it gives stops them, and waits for them.
func (r *Process) start(ctx context.Context, p *pipeline.Pipeline, placement *control.Watcher) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	workers.Go(func() { placement.Run(ctx, r.Log) })
	fences := fence.NewKeeper(p.Config, p.Control, p.Shards, placement)
	balancer := balance.New(p.Control, p.Config, r.Log)
	if r.has("capture") || r.has("reshard") {
		workers.Go(func() { p.Control.Keep(ctx, p.Shards, balancer.Leads, r.Log) })
	}
	consumers := map[string]*telemetry.Activity{}
	if r.has("reshard") {
		resharder := reshard.New(p)
		replicas := resharder.Activities()
		maps.Copy(consumers, replicas)
		workers.Go(func() { resharder.Run(ctx, fences, replicas) })
	}
	if r.has("capture") {
		workers.Go(func() { audit.Run(ctx, p, placement) })
		workers.Go(func() { p.Kafka.GuardTopics(ctx, r.Log) })
		go balancer.Run(ctx) // a silent control database must not hold up a shutdown
		fleet, credit, admission := p.Fleet(placement), newCredit(p), capture.NewAdmission()
		workers.Go(func() { credit.Run(ctx) })
		for _, shard := range p.Shards {
			log := r.Log.With().Str("shard", shard.Name).Logger()
			reader := &capture.Reader{
				Config: p.Config, Kafka: p.Kafka, Shard: shard, Fleet: fleet, Credit: credit, Log: log,
				Seat: balancer.Seat(shard.Name), Fences: fences, Admission: admission,
			}
			workers.Go(func() { reader.Run(ctx) })
		}
	}
	for _, kind := range pipeline.KindNames() {
		views := newViewMaintainer(p, kind)
		if !r.has(kind) || len(views.targets) == 0 {
			continue
		}
		workers.Go(func() { views.run(ctx) })
		for _, target := range views.targets {
			log := r.Log.With().Str("target", target.Name()).Logger()
			consumer := &sink.Consumer{
				Config: p.Config, Kafka: p.Kafka, Target: target, Shards: p.Shards, Reshaped: views.wake, Log: log,
				Activity: telemetry.NewActivity(),
			}
			consumers[target.Name()] = consumer.Activity
			workers.Go(func() { consumer.Run(ctx) })
			workers.Go(func() { managed.Maintain(ctx, target, log) })
			workers.Go(func() { managed.Guard(ctx, target, log) })
		}
	}
	workers.Go(func() { r.report(ctx, p, consumers) })
	return func() {
		cancel()
		workers.Wait()
	}
}

// awaitReload gives the next pipeline once setup has applied another configuration and this process's file holds it.
// It gives nil when the context ends.
func (r *Process) awaitReload(ctx context.Context, p *pipeline.Pipeline) *pipeline.Pipeline {
	for warned := ""; retry.Sleep(ctx, retry.UntilNext(reloadPoll)) == nil; {
		limited, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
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

func (r *Process) reload(applied string) (*pipeline.Pipeline, error) {
	cfg, err := r.Load()
	if err != nil {
		return nil, err
	}
	if cfg.Fingerprint() != applied {
		return nil, errors.New("update this process's file, or run `shardstream setup` with it")
	}
	return r.open(cfg)
}
