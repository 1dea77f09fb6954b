package conflict

import (
	"context"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
)

// Fleet is the shards that are compared, with what says where their rows belong.
type Fleet struct {
	Config    *config.Config
	Shards    source.Shards
	Placement *control.Watcher
	// AwaitReplica tells whether a shard's copy of a replicated table gets, before the context ends,
	// all that the captured copy has now.
	AwaitReplica func(ctx context.Context, table string, captured, other *source.Shard) bool
}
