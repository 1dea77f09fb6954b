package lookup

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// captureStartPoll is how often a request asks whether capture has found a new relation.
const captureStartPoll = 50 * time.Millisecond

var errNotCapturedYet = errors.New("capture has yet to take up a new table or tenant; see `shardstream status`")

// awaitCaptureStart waits until capture has found all of a table's relations, and gives an LSN by which it had told
// the targets. A store must pass that LSN as well as a token's, because progress goes on past the writes to a relation
// that capture has yet to find. It is 0 unless the table's relations appear without a setup, as a new tenant's do.
func (w *watchedShard) awaitCaptureStart(ctx context.Context, table string) (schema.LSN, error) {
	if entry, _ := w.config.Table(table); !entry.Matched && entry.Schemas == "" || !w.Captures(w.config, table) {
		return 0, nil
	}
	stored, _ := w.captureStarts.LoadOrStore(table, &traffic.Shared[source.CaptureStart]{
		Ask: func(ctx context.Context, previous source.CaptureStart) (source.CaptureStart, error) {
			return w.CaptureStart(ctx, w.config, table, previous)
		},
	})
	starts := stored.(*traffic.Shared[source.CaptureStart])

	limited, cancel := context.WithTimeout(ctx, ShardTimeout)
	defer cancel()
	start, err := starts.Since(limited, time.Now())
	if err != nil || !start.Value.Pending {
		return start.Value.Announced, w.blame(err)
	}
	err = retry.Poll(ctx, captureStartPoll, func() (_ bool, err error) {
		start, err = starts.Since(ctx, time.Now().Add(-captureStartPoll))
		return !start.Value.Pending, err
	})
	if err != nil {
		return 0, errNotCapturedYet
	}
	return start.Value.Announced, nil
}
