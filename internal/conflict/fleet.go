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

// Fleet is the shards to compare, and the placement that says where their rows belong. A process's workers share one.
type Fleet struct {
	Config    *config.Config
	Shards    source.Shards
	Placement *control.Watcher
	// AwaitReplica waits until another shard's copy of a replicated table has everything that the captured copy has
	// now. It returns false if the context ends first.
	AwaitReplica func(ctx context.Context, table string, captured, other *source.Shard) bool

	// semaphores has a *semaphore.Weighted for each shard's name.
	semaphores sync.Map
	// describedAt has, for each shard's name, the time.Time at which a query of describing last began.
	describedAt sync.Map
	describing  sharedQueries[string, source.Pick, *side]
	probing     sharedQueries[sideTable, probe, []string]
}

// maxWorkersPerShard is how many workers may query one shard at once. They share a pool with that shard's capture,
// which would run out of connections if they all waited for a locked table.
const maxWorkersPerShard = 3

// throttle runs queries on a shard once fewer than maxWorkersPerShard others are doing so.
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
