package sink

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Tracker is a Target that can be waited for without polling, by the process that consumes all of its partitions.
type Tracker struct {
	Target

	mu       sync.Mutex
	standing Standing
	changed  chan struct{}
}

// Track wraps a target.
func Track(target Target) *Tracker {
	return &Tracker{Target: target, standing: Standing{}, changed: make(chan struct{})}
}

// Checkpoints implements Target.
func (t *Tracker) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	checkpoints, err := t.Target.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	return checkpoints, t.note(Standing{}, checkpoints)
}

// Apply implements Target.
func (t *Tracker) Apply(ctx context.Context, batch *Batch) error {
	if err := t.Target.Apply(ctx, batch); err != nil {
		return err
	}
	return t.note(maps.Clone(t.Standing()), batch.Checkpoints)
}

func (t *Tracker) note(standing Standing, checkpoints []Checkpoint) (err error) {
	for _, checkpoint := range checkpoints {
		if standing[checkpoint.Partition], err = ParseLedger(checkpoint.Ledger); err != nil {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.changed)
	t.standing, t.changed = standing, make(chan struct{})
	return nil
}

// Standing is what the target has stored. It must not be changed.
func (t *Tracker) Standing() Standing {
	standing, _ := t.watch()
	return standing
}

func (t *Tracker) watch() (Standing, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.standing, t.changed
}

// Barrier returns once the target has applied all that the shard committed before the call, and gives that position.
func (t *Tracker) Barrier(ctx context.Context, shard *source.Shard) (schema.Position, error) {
	for {
		before := t.Standing().Freshness(shard.Name)
		barrier, err := shard.Barrier(ctx)
		if err != nil {
			return barrier, err
		}
		// A target that is already past it has a history that the shard has lost, and its new era is yet to begin.
		rewound := before.Era == barrier.Era && before.Through >= barrier.Commit
		for {
			standing, changed := t.watch()
			at := standing.Freshness(shard.Name)
			if at.Era == barrier.Era && at.Through >= barrier.Commit && !rewound {
				return barrier, nil
			}
			if at.Era > max(barrier.Era, before.Era) {
				break // LSNs of different eras cannot be compared
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return barrier, fmt.Errorf("%s has not caught up with %s: %w", t.Name(), shard.Name, ctx.Err())
			}
		}
	}
}

// Losses counts the times that the target may have missed changes of a source, in the partition that counts the most.
func (s Standing) Losses(source string) (losses int) {
	for _, ledger := range s {
		if account := ledger.Sources[source]; account != nil {
			losses = max(losses, account.Losses)
		}
	}
	return losses
}
