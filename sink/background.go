package sink

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

const (
	backgroundInterval = 500 * time.Millisecond
	requestTimeout     = 2 * time.Second
)

// backfillRequest is what a target wants of one shard's backfills.
type backfillRequest struct {
	// tables need a backfill, as far as the target knew when it had read up to seen.
	tables []string
	seen   schema.Position
}

// background does what follows from applied batches but must not hold up the next: it sends requests to shards,
// and commits offsets to the consumer group. Later batches repeat whatever fails.
type background struct {
	*Consumer
	// commit is nil outside a group.
	commit func(map[int]int64) error

	mu       sync.Mutex
	requests map[string]backfillRequest
	offsets  map[int]int64
}

func newBackground(c *Consumer, commit func(map[int]int64) error) *background {
	return &background{Consumer: c, commit: commit, requests: map[string]backfillRequest{}, offsets: map[int]int64{}}
}

func (b *background) add(applied *pendingBatch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.Copy(b.requests, applied.requests)
	maps.Copy(b.offsets, applied.offsets)
}

func (b *background) run(ctx context.Context) error {
	var committing sync.Mutex
	for retry.Sleep(ctx, backgroundInterval) == nil {
		b.mu.Lock()
		requests, offsets := b.requests, maps.Clone(b.offsets)
		b.requests = map[string]backfillRequest{}
		b.mu.Unlock()
		b.send(ctx, requests)
		// A commit cannot be cancelled, so it is not waited for.
		if b.commit != nil && len(offsets) > 0 && committing.TryLock() {
			go func() {
				defer committing.Unlock()
				_ = b.commit(offsets) // only lag monitors read these, and the group reports its own faults
			}()
		}
	}
	return context.Cause(ctx)
}

func (b *background) send(ctx context.Context, requests map[string]backfillRequest) {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var sending sync.WaitGroup
	for name, request := range requests {
		if shard := b.Shards[name]; shard != nil {
			sending.Go(func() {
				err := shard.RequestMissing(limited, request.tables, request.seen)
				b.Activity.Requested(name, err)
				if err != nil && ctx.Err() == nil {
					b.Log.Warn().Err(err).Str("shard", name).Msg("cannot ask for a backfill; will ask again")
				}
			})
		}
	}
	sending.Wait()
}
