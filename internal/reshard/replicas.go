package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/replica"
)

// faultLife outlasts the pause between a replica's attempts, so a fault that is older has passed.
const faultLife = 5 * time.Second

// replicas run on every shard of a move, in both directions at once. Only a key's owner publishes changes
// to it, so nothing has to be reversed at a cutover, and a rollback finds the old shard up to date.
type replicas struct {
	byShard map[string]*runningReplica
	peers   map[string][]string
	started time.Time
	stop    context.CancelFunc
	running sync.WaitGroup
}

type runningReplica struct {
	*replica.Replica
	tracker *checkpoint.Tracker
	fault   atomic.Pointer[fault]
}

type fault struct {
	error
	at time.Time
}

// disturbance means that a replica may have missed changes.
type disturbance string

func (d disturbance) Error() string { return string(d) }

func (c *coordinator) openReplica(shard *source.Shard) (*replica.Replica, error) {
	routes := c.placement.Routes
	return replica.Open(c.Config, shard, replica.Contents{
		Kind: replica.MoveKind, Label: fmt.Sprint(c.Progress.Generation), Tables: c.Progress.Tables,
		Takes: func(source string, key []byte) bool {
			if source == shard.Name {
				return false
			}
			unit, moving := routes.Unit(string(key))
			return moving && joins(unit, shard.Name) && joins(unit, source)
		},
	})
}

func (c *coordinator) startReplicas() error {
	if c.replicas != nil || c.Progress.Phase == Preparing || c.Progress.Adopted {
		return nil
	}
	ctx, stop := context.WithCancel(context.Background())
	c.replicas = &replicas{byShard: map[string]*runningReplica{}, peers: c.peers, started: time.Now(), stop: stop}
	for name, shard := range c.shards {
		target, err := c.openReplica(shard)
		if err != nil {
			c.stopReplicas()
			return err
		}
		r := &runningReplica{Replica: target, tracker: checkpoint.NewTracker(target.Name())}
		consumer := &sink.Consumer{Config: c.Config, Kafka: c.Kafka, Target: target, Tracker: r.tracker, Log: c.log}
		c.replicas.byShard[name] = r
		c.replicas.running.Go(func() {
			defer target.Close()
			retry.Supervise(ctx, func() error { return consumer.ReadAll(ctx) }, func(err error) { r.fault.Store(&fault{err, time.Now()}) })
		})
	}
	return nil
}

func (c *coordinator) stopReplicas() {
	if c.replicas != nil {
		c.replicas.stop()
		c.replicas.running.Wait()
		c.replicas = nil
	}
}

// disturbed gives a disturbance, or nil.
func (rs *replicas) disturbed() error {
	for name, r := range rs.byShard {
		standing := r.tracker.Stored()
		if i := slices.IndexFunc(rs.peers[name], func(peer string) bool { return standing.Losses(peer) > 0 }); i >= 0 {
			return disturbance("the stream of " + rs.peers[name][i] + " has a gap")
		}
		if f := r.fault.Load(); f != nil && (errors.Is(f.error, sink.ErrLogLost) || errors.Is(f.error, replica.ErrReplaced) || pg.Is(f.error, pg.UndefinedSchema)) {
			return disturbance("the replica on " + name + " has lost its place in the log")
		}
	}
	return nil
}

// failing gives the error of a replica that has failed lately, or nil.
func (rs *replicas) failing() error {
	for name, r := range rs.byShard {
		if f := r.fault.Load(); f != nil && time.Since(f.at) < faultLife {
			return fmt.Errorf("the replica on %s: %w", name, f.error)
		}
	}
	return nil
}

// catchUp returns once the taker has every change that the giver committed before the call.
func (rs *replicas) catchUp(ctx context.Context, giver, taker *source.Shard) (schema.Position, error) {
	barrier, err := rs.byShard[taker.Name].tracker.Barrier(ctx, giver)
	if disturbed := rs.disturbed(); disturbed != nil {
		return barrier, disturbed
	}
	if failing := rs.failing(); err != nil && failing != nil {
		return barrier, failing
	}
	return barrier, err
}

// catchUpAll is catchUp with each of a shard's peers, for as long as that takes while the replicas work.
func (c *coordinator) catchUpAll(ctx context.Context, taker *source.Shard) error {
	for peers := c.peers[taker.Name]; len(peers) > 0; {
		limited, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err := c.replicas.catchUp(limited, c.shards[peers[0]], taker)
		cancel()
		switch {
		case err == nil:
			peers = peers[1:]
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			c.note("%s is catching up with %s", taker.Name, peers[0])
		default:
			return err
		}
	}
	return nil
}

// lag is how far the slowest of a shard's peers is behind it.
func (rs *replicas) lag(shard string) (lag time.Duration) {
	for _, peer := range rs.peers[shard] {
		lag = max(lag, time.Since(cmp.Or(rs.byShard[peer].tracker.Stored().Freshness(shard).Time, rs.started)))
	}
	return lag
}
