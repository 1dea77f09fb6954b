package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// faultExpiry is longer than the pause between a replica's attempts, so an older fault has not recurred.
const faultExpiry = 5 * time.Second

// replicas run on every shard of a move, in both directions at once. Only a key's owner publishes changes
// to it, so nothing has to be reversed at a cutover, and a rollback finds the old shard up to date.
type replicas struct {
	byShard map[string]*runningReplica
	peers   map[string][]string
	started time.Time
	meter   *meter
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

// staleCopy is the error for a copy that may have missed changes, and so has to be made again.
type staleCopy string

func (s staleCopy) Error() string { return string(s) }

func (c *coordinator) openReplica(shard *source.Shard) (*replica.Replica, error) {
	routes := c.placement.Routes
	takes := keyTest(func(source string, key []byte) bool {
		unit, moving := routes.Unit(string(key))
		return moving && source != shard.Name && involves(unit, shard.Name) && involves(unit, source)
	})
	return replica.Open(c.Config, shard, replica.Contents{
		Kind: replica.MoveKind, Label: fmt.Sprint(c.State.Generation), Tables: c.State.Tables,
		Takes: takes.remembered(), UnitOf: routes.Unit,
	})
}

func (c *coordinator) startReplicas() error {
	if c.replicas != nil || c.State.Phase == Preparing || c.State.Adopted {
		return nil
	}
	ctx, stop := context.WithCancel(context.Background())
	c.replicas = &replicas{
		byShard: map[string]*runningReplica{}, peers: c.peers, started: time.Now(), stop: stop,
		meter: newMeter(c.State.Progress),
	}
	for name, shard := range c.shards {
		target, err := c.openReplica(shard)
		if err != nil {
			c.stopReplicas()
			return err
		}
		if c.State.Phase == Copying && c.State.Progress.Copied == 0 {
			target.StartFilling()
		}
		r := &runningReplica{Replica: target, tracker: checkpoint.NewTracker(target.Name())}
		consumer := &sink.Consumer{Config: c.Config, Kafka: c.Kafka, Target: target, Tracker: r.tracker, Log: c.log}
		c.replicas.byShard[name] = r
		c.replicas.running.Go(func() {
			defer target.Close()
			retry.Supervise(ctx, func() error { return consumer.ReadAll(ctx) },
				func(err error) { r.fault.Store(&fault{err, time.Now()}) })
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

// stale returns a staleCopy if any replica has met a gap or lost its checkpoints, and otherwise nil.
func (rs *replicas) stale() error {
	for name, r := range rs.byShard {
		for _, peer := range rs.peers[name] {
			if r.tracker.Stored().Losses(peer) > 0 {
				return staleCopy("the stream of " + peer + " has a gap")
			}
		}
		if f := r.fault.Load(); f != nil && (errors.Is(f.error, sink.ErrLogLost) ||
			errors.Is(f.error, replica.ErrReplaced) || pg.Is(f.error, pg.UndefinedSchema)) {
			return staleCopy("the replica on " + name + " has lost its place in the log")
		}
	}
	return nil
}

// failing returns the error of a replica that has failed within faultExpiry, or nil.
func (rs *replicas) failing() error {
	for name, r := range rs.byShard {
		if f := r.fault.Load(); f != nil && time.Since(f.at) < faultExpiry {
			return fmt.Errorf("the replica on %s: %w", name, f.error)
		}
	}
	return nil
}

// catchUp returns once dst has every change that src committed before the call. It returns that position of src.
func (rs *replicas) catchUp(ctx context.Context, src, dst *source.Shard) (schema.Position, error) {
	barrier, err := rs.byShard[dst.Name].tracker.Barrier(ctx, src)
	if err != nil {
		err = cmp.Or(rs.failing(), err) // a replica's own error says more than the timeout that it causes
	}
	return barrier, cmp.Or(rs.stale(), err)
}

// catchUpAll is catchUp with each of a shard's peers. It has no timeout as long as the replicas are working.
func (c *coordinator) catchUpAll(ctx context.Context, dst *source.Shard) error {
	for peers := c.peers[dst.Name]; len(peers) > 0; {
		limited, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err := c.replicas.catchUp(limited, c.shards[peers[0]], dst)
		cancel()
		switch {
		case err == nil:
			peers = peers[1:]
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			c.showWaiting("%s is catching up with %s", dst.Name, peers[0])
			c.showProgress()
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
