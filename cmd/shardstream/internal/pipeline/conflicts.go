package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

// replicaPoll is the longest pause between two looks at a replica's checkpoints.
const replicaPoll = 100 * time.Millisecond

// Fleet gives what package conflict needs to compare the shards' rows with each other.
func (p *Pipeline) Fleet(placement *control.Watcher) *conflict.Fleet {
	return &conflict.Fleet{Config: p.Config, Shards: p.Shards, Placement: placement, AwaitReplica: p.AwaitReplica}
}

// AwaitReplica waits until the other shard's replica of the reference tables has applied the captured shard's next
// heartbeat, and tells whether its copy of the table is complete. After any error it gives false: the replica
// is then not set up, or not running.
func (p *Pipeline) AwaitReplica(ctx context.Context, table string, captured, other *source.Shard) bool {
	copies, err := replica.Open(p.Config, other, replica.References(p.Config, other.Name))
	if err != nil {
		return false
	}
	defer copies.Close()
	views, errViews := copies.Views(ctx)
	state, errState := captured.State(ctx)
	if errViews != nil || errState != nil {
		return false
	}
	var checkpoints checkpoint.Set
	err = retry.Poll(ctx, replicaPoll, func() (done bool, err error) {
		checkpoints, err = managed.ReadCheckpoints(ctx, copies)
		return heartbeat{state.Era, state.Beat + 1}.appliedIn(checkpoints, captured.Name), err
	})
	return err == nil && slices.ContainsFunc(views, func(view sink.View) bool {
		complete, _ := checkpoints.Complete(view.ID(), captured.Name)
		return complete && view.Table == table
	})
}
