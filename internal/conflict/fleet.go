package conflict

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
)

// Fleet is the shards that are compared, with what says where their rows belong.
// All workers of a process share one.
type Fleet struct {
	Config    *config.Config
	Shards    source.Shards
	Placement *control.Watcher
	// AwaitReplica tells whether a shard's copy of a replicated table gets, before the context ends,
	// all that the captured copy has now.
	AwaitReplica func(ctx context.Context, table string, captured, other *source.Shard) bool

	// visits has a *semaphore.Weighted for each shard's name.
	semaphores sync.Map
}

// maxWorkersPerShard is how many workers may query one shard at once. They share its pool with its capture,
// which must not run out of connections while they all wait for a locked table.
const maxWorkersPerShard = 3

// visit runs some queries on a shard once it has room for them.
func (f *Fleet) throttle(ctx context.Context, shard string, queries func() error) error {
	stored, _ := f.semaphores.LoadOrStore(shard, semaphore.NewWeighted(maxWorkersPerShard))
	room := stored.(*semaphore.Weighted)
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	if err := room.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("it is still answering other shards: %w", err)
	}
	defer room.Release(1)
	return queries()
}
