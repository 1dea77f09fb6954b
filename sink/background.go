package sink

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	errandInterval = 500 * time.Millisecond
	errandTimeout  = 2 * time.Second
	backfillHold   = 2 * time.Second
)

// errands is what follows from applied batches but must not hold up the next: asking shards for
// backfills, and showing offsets to Kafka. One that fails comes round again with later batches.
type errands struct {
	consumer *Consumer
	commit   func(map[int]int64) error

	mu      sync.Mutex
	needs   map[string]need
	offsets map[int]int64
}

func newErrands(c *Consumer, commit func(map[int]int64) error) *errands {
	return &errands{consumer: c, commit: commit, needs: map[string]need{}, offsets: map[int]int64{}}
}

func (e *errands) add(batch *sealed) {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.Copy(e.needs, batch.needs)
	maps.Copy(e.offsets, batch.offsets)
}

func (e *errands) run(ctx context.Context) error {
	committing := make(chan struct{}, 1)
	for {
		if err := retry.Sleep(ctx, errandInterval); err != nil {
			return err
		}
		e.mu.Lock()
		needs, offsets := e.needs, maps.Clone(e.offsets)
		e.needs = map[string]need{}
		e.mu.Unlock()
		e.request(ctx, needs)
		if e.commit == nil || len(offsets) == 0 {
			continue
		}
		// A commit cannot be cancelled, so it is not waited for.
		select {
		case committing <- struct{}{}:
			go func() {
				_ = e.commit(offsets) // only lag tools read it, and the group reports its own faults
				<-committing
			}()
		default:
		}
	}
}

func (e *errands) request(ctx context.Context, needs map[string]need) {
	limited, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	var requests sync.WaitGroup
	for name, need := range needs {
		if shard := e.consumer.Shards[name]; shard != nil {
			requests.Go(func() {
				if err := need.ask(limited, shard); err != nil && ctx.Err() == nil {
					e.consumer.Log.Warn().Err(err).Str("shard", name).Msg("cannot ask for a backfill; will ask again")
				}
			})
		}
	}
	requests.Wait()
}

func (n need) ask(ctx context.Context, shard *source.Shard) error {
	if n.hold {
		if err := shard.HoldBackfills(ctx, backfillHold); err != nil {
			return err
		}
	}
	if len(n.tables) == 0 {
		return nil
	}
	return shard.RequestMissing(ctx, n.tables, n.seen)
}
