package gsi

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// uptakePoll is how often a request asks whether capture has found a new relation.
const uptakePoll = 50 * time.Millisecond

var errNotTakenUp = errors.New("capture has yet to take up a new table or tenant; see `shardstream status`")

// awaitUptake gives an LSN that a store must pass, besides that of a write which has committed, to have the write.
// It is 0 unless the table's relations appear without a setup, as a new tenant's schema does.
func (w *watchedShard) awaitUptake(ctx context.Context, table string) (schema.LSN, error) {
	if entry, _ := w.config.Table(table); !entry.Matched && entry.Schemas == "" || !w.Captures(w.config, table) {
		return 0, nil
	}
	fresh := &shared[source.Uptake]{}
	fresh.ask = func(ctx context.Context) (source.Uptake, error) {
		var earlier source.Uptake
		if known := fresh.latest.Load(); known != nil {
			earlier = known.value
		}
		return w.Uptake(ctx, w.config, table, earlier)
	}
	stored, _ := w.uptakes.LoadOrStore(table, fresh)
	uptakes := stored.(*shared[source.Uptake])

	limited, cancel := context.WithTimeout(ctx, shardPatience)
	defer cancel()
	uptake, err := uptakes.since(limited, time.Now())
	if err != nil {
		return 0, w.named(err)
	}
	for uptake.value.Pending {
		if err = retry.Sleep(ctx, uptakePoll); err == nil {
			uptake, err = uptakes.since(ctx, time.Now().Add(-uptakePoll))
		}
		if err != nil {
			return 0, errNotTakenUp
		}
	}
	return uptake.value.Announced, nil
}
