package checkpoint

import (
	"context"
	"fmt"
	"sync"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Tracker mirrors a target's stored checkpoints in the process that consumes all of its partitions,
// so that this process can wait for the target without polling it.
type Tracker struct {
	target string

	mu      sync.Mutex
	stored  Set
	changed chan struct{}
}

// NewTracker takes the target's name, for errors.
func NewTracker(target string) *Tracker {
	return &Tracker{target: target, stored: Set{}, changed: make(chan struct{})}
}

// Store replaces the set, and wakes those who wait. The set must not be changed afterwards.
func (t *Tracker) Store(stored Set) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.changed)
	t.stored, t.changed = stored, make(chan struct{})
}

// Stored is what the target has stored. It must not be changed.
func (t *Tracker) Stored() Set {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stored
}

// Await returns once a condition holds of what the target has stored, or with the context's error.
func (t *Tracker) Await(ctx context.Context, holds func(Set) bool) error {
	for {
		t.mu.Lock()
		stored, changed := t.stored, t.changed
		t.mu.Unlock()
		if holds(stored) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Barrier returns once the target has applied all that the shard committed before the call, and gives that position.
func (t *Tracker) Barrier(ctx context.Context, shard *source.Shard) (schema.Position, error) {
	for {
		before := t.Stored().Freshness(shard.Name)
		barrier, err := shard.Barrier(ctx)
		if err != nil {
			return barrier, err
		}
		// A target that is past the barrier already has history that the shard has lost. A new era is about to begin.
		rewound := before.Era == barrier.Era && before.Through >= barrier.Commit
		var reached bool
		err = t.Await(ctx, func(stored Set) bool {
			at := stored.Freshness(shard.Name)
			reached = at.Era == barrier.Era && at.Through >= barrier.Commit && !rewound
			// LSNs of different eras cannot be compared, so a later era needs another barrier.
			return reached || at.Era > max(barrier.Era, before.Era)
		})
		if err != nil {
			return barrier, fmt.Errorf("%s has not caught up with %s: %w", t.target, shard.Name, err)
		}
		if reached {
			return barrier, nil
		}
	}
}
