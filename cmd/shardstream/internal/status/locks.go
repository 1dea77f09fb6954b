package status

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// explainSlowRead looks for a lock if a database's status is still being read shortly before the timeout. The function
// that it returns ends that, and gives the problem that it has found, if any.
func explainSlowRead(ctx context.Context, find func(context.Context) (*pg.Blocker, error)) (end func() []string) {
	var found atomic.Pointer[pg.Blocker]
	timer := time.AfterFunc(2*timeout/3, func() {
		blocker, _ := find(ctx) // the read reports that the server does not answer
		found.Store(blocker)
	})
	return func() []string {
		timer.Stop()
		if blocker := found.Load(); blocker != nil && ctx.Err() != nil {
			return []string{source.LockedBy(blocker).Error()}
		}
		return nil
	}
}

// blockerOf returns a transaction that the target is waiting for. Only an index store can have one.
func blockerOf(ctx context.Context, target managed.Target) (*pg.Blocker, error) {
	if indexes, ok := target.(*store.Store); ok {
		return indexes.Blocker(ctx)
	}
	return nil, nil
}
