package setup

import (
	"context"
	"errors"
	"sync"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// TeardownOptions are the flags of the command.
type TeardownOptions struct {
	// Targets also removes the topics, the control tables and the derived data.
	Targets bool
	// AbandonMove goes on though a move is open, and DropFence removes the fence and the shards' copy of the placement.
	AbandonMove, DropFence bool
}

// Teardown removes what the pipeline keeps on the shards, apart from what the application depends on: see Release.
// A server that fails does not keep the others from being cleaned. The notes say what stays, and where keys are.
func Teardown(ctx context.Context, p *pipeline.Pipeline, o TeardownOptions) (notes []string, err error) {
	release := NewRelease(ctx, p, p.Placement(ctx).Placement())
	if err := release.choose(o); err != nil {
		return nil, err
	}
	defer LockViews(ctx, p)() // or a running process would make again what it finds missing
	var mu sync.Mutex
	failures := parallel.Map(p.ShardList(), func(shard *source.Shard) error {
		kept, err := release.Shard(ctx, shard)
		mu.Lock()
		defer mu.Unlock()
		notes = append(notes, kept...)
		return blame.On("shard "+shard.Name, err)
	})
	if o.Targets {
		destroyed := parallel.Map(p.Targets, func(target managed.Target) error {
			return blame.On(target.Name(), destroy(ctx, target))
		})
		failures = append(failures, errors.Join(destroyed...), p.Kafka.DeleteTopics(ctx),
			blame.On("control database", managed.SQLStep(p.Control.Pool, p.Control.Schema.Drop()).Run(ctx)))
	}
	return append(lists.Union(notes), release.placementNotes()...), errors.Join(failures...)
}

func destroy(ctx context.Context, target managed.Target) error {
	pending, err := target.Prepare(ctx)
	if err != nil {
		return err
	}
	// A target that was never set up has no list of views to read.
	views, err := target.Views(ctx)
	if err != nil && len(pending) == 0 {
		return err
	}
	return managed.Run(ctx, append(lists.FlatMap(views, target.Drop), target.Destroy()...))
}
