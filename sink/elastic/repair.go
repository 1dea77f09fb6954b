package elastic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

var (
	repairsQueued = telemetry.Counter("search_repairs_total",
		"Backfills asked for because a write may have brought back a deleted row.")
	repairsWaiting = telemetry.Gauge("search_repairs_waiting", "Such backfills that their shard has not yet taken.")
)

const (
	repairTimeout = 2 * time.Second
	// With more than maxRepairKeys keys, a repair covers the whole table. That bounds the memory here, and the size of
	// the Kafka record that begins the backfill.
	maxRepairKeys = 10_000
)

// repairs holds the shard keys whose documents may be wrong, until a backfill of them is queued.
//
// The server forgets a deleted document's version after index.gc_deletes, and then accepts any write of it, however
// old. So a write that is delayed for that long can bring a deleted row back, and no condition on the write can prevent
// it. Instead, a writer whose write may have been that late (a doubtful write) asks for a backfill of the row's shard
// key. The sweep at the end of that backfill removes the row if the shard no longer has it.
type repairs struct {
	queue queueBackfill
	// keys has the shard keys to repair. A nil set stands for the whole table.
	keys      map[repairScope]map[string]bool
	notBefore time.Time
}

type repairScope struct{ source, table string }

// queueBackfill asks the named shard for a backfill.
type queueBackfill func(ctx context.Context, shard string, scope schema.Scope) error

func queueOn(shards source.Shards) queueBackfill {
	return func(ctx context.Context, name string, scope schema.Scope) error {
		if shards[name] == nil {
			return nil // the shard has been removed, and its rows with it
		}
		_, err := shards[name].RequestBackfills(ctx, scope)
		return err
	}
}

func (r *repairs) add(w *write) {
	if w.isDelete() {
		return // a late delete loses to the live document's version, which is never forgotten
	}
	place := repairScope{w.Source, w.Table.Name}
	switch keys, known := r.keys[place]; {
	case w.Table.PlacementKey(w.After) == nil || len(keys) >= maxRepairKeys:
		r.keys[place] = nil
	case !known:
		r.keys[place] = map[string]bool{string(w.Key): true}
	case keys != nil:
		keys[string(w.Key)] = true
	}
	r.notBefore = time.Time{}
}

// flush queues the backfills, and keeps for later those that a shard did not accept. It ignores cancellation, because a
// writer that has lost its partition is stopped that way, and that is when repairs matter most.
func (r *repairs) flush(ctx context.Context) error {
	if len(r.keys) == 0 || time.Now().Before(r.notBefore) {
		return nil
	}
	started, failures := time.Now(), map[string]error{}
	for place, keys := range r.keys {
		if failures[place.source] != nil {
			continue
		}
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), repairTimeout)
		err := r.queue(limited, place.source, schema.Scope{
			Table: place.table, Keys: lists.Keys(keys), Target: targetName,
		})
		cancel()
		if err != nil {
			failures[place.source] = fmt.Errorf("queue a repair of table %s on shard %s: %w",
				place.table, place.source, err)
			continue
		}
		delete(r.keys, place)
		repairsQueued.WithLabelValues().Inc()
	}
	repairsWaiting.WithLabelValues().Set(float64(len(r.keys)))
	// Wait nine times as long as this took, so that shards which do not answer cost at most a tenth of the time.
	r.notBefore = time.Now().Add(9 * time.Since(started))
	return errors.Join(slices.Collect(maps.Values(failures))...)
}
