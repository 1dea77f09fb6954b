package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/sink"
)

// Awaited is what a wait covers. The zero value covers everything.
type Awaited struct {
	// Target is the name of a target or a kind, or empty for all.
	Target string
	// Tables is empty for all.
	Tables []string
	// Views picks the views. If it is nil, they are those that users read, and those that new tables are yet to get.
	Views func(sink.View) bool
	// GiveUpAfter, if set, is how long an error or a lock may hold up a table before it counts as Paused.
	GiveUpAfter time.Duration
}

// Paused gives the reason for each table whose views cannot catch up until an operator acts.
type Paused map[string]string

func (p Paused) Error() string { return strings.Join(slices.Sorted(maps.Values(p)), "\n") }

// Wait returns once every target shows all that was committed before the call to these tables, or to any if there
// are none. If some tables are paused, it waits for the others and gives Paused as its error.
func (p *Pipeline) Wait(ctx context.Context, tables []string, report Reporter) error {
	paused, err := p.WaitFor(ctx, Awaited{Tables: tables}, report)
	if len(paused) > 0 {
		return paused
	}
	return err
}

// WaitFor returns once the awaited views show all that was committed before the call, queued backfills included,
// except for the tables that it gives as paused. It outlasts servers that are down, until the context ends.
//
// A shard's heartbeats travel through Kafka in order with its changes. So a target has caught up with a shard once
// it has applied a heartbeat that was sent after the call, and after the shard's backfills had ended.
func (p *Pipeline) WaitFor(ctx context.Context, awaited Awaited, report Reporter) (Paused, error) {
	w := p.newWaiter(awaited, report)
	// All shards finish a step before any begins the next, since one shard's changes can queue a backfill on another.
	for _, step := range []func(context.Context) error{
		w.onShards(w.awaitChanges), w.onShards(w.awaitBackfills), w.awaitTargets, w.onShards(w.awaitSecondComparison),
	} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	maps.Copy(w.givenUp, w.paused)
	return w.givenUp, nil
}

// WaitForHistory returns once every target shows all that a shard has published. It asks the shard nothing,
// so it suits one that is paused or has been removed.
func (p *Pipeline) WaitForHistory(ctx context.Context, shard string, history broker.History, report Reporter) error {
	w := p.newWaiter(Awaited{Views: func(sink.View) bool { return false }}, report)
	w.goals[shard] = heartbeat{history.Era, history.Beat}
	return w.awaitTargets(ctx)
}

// waiter is one wait. Its steps on the shards are in wait_shard.go, and those on the targets in wait_target.go.
type waiter struct {
	*Pipeline
	awaited Awaited
	report  Reporter
	// comparisons has, by shard, the request to compare its rows with other shards'. With one shard it is empty.
	comparisons map[string]*conflict.Request
	// listing lets the targets' checks share one listing of the shards' tables.
	listing singleflight.Group
	repeats *rate.Limiter

	mu sync.Mutex
	// goals has, by shard, the heartbeat that every target has to apply.
	goals map[string]heartbeat
	// stuckSince has the tables that an error or a lock has held up, and givenUp those that are no longer awaited.
	stuckSince map[string]time.Time
	givenUp    Paused
	// paused has the tables that are paused in some target. They are still awaited in the other targets.
	paused Paused
}

func (p *Pipeline) newWaiter(awaited Awaited, report Reporter) *waiter {
	w := &waiter{
		Pipeline: p, awaited: awaited, report: report, repeats: rate.NewLimiter(maxRepeats, maxRepeats),
		comparisons: map[string]*conflict.Request{}, goals: map[string]heartbeat{},
		stuckSince: map[string]time.Time{}, givenUp: Paused{}, paused: Paused{},
	}
	for name, shard := range p.Shards {
		if len(p.Shards) > 1 {
			w.comparisons[name] = &conflict.Request{Shard: shard, Covers: w.covers}
		}
	}
	return w
}

// covers tells whether a table is still awaited.
func (w *waiter) covers(table string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.givenUp[table] == "" && (len(w.awaited.Tables) == 0 || slices.Contains(w.awaited.Tables, table))
}

// stuck makes the error of a check that finds a table held up by a failure or a lock.
// After Awaited.GiveUpAfter it also gives up on the table, so that the next check passes over it.
func (w *waiter) stuck(table, reason string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stuckSince[table] = cmp.Or(w.stuckSince[table], time.Now())
	if w.awaited.GiveUpAfter > 0 && time.Since(w.stuckSince[table]) > w.awaited.GiveUpAfter {
		w.givenUp[table] = reason
	}
	return errors.New(reason)
}

// heartbeat is a position in one shard's stream.
type heartbeat struct {
	era  uint64
	beat int64
}

func (h heartbeat) appliedIn(checkpoints checkpoint.Set, shard string) bool {
	applied := checkpoints.Freshness(shard)
	return applied.Era >= h.era && applied.Beat >= h.beat
}
