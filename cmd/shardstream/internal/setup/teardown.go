package setup

import (
	"context"
	"errors"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

// Teardown removes what the pipeline keeps on the shards, and with targets also the topics and derived data.
// A server that fails does not keep the others from being cleaned.
func Teardown(ctx context.Context, p *pipeline.Pipeline, targets, abandonMove bool) error {
	if !abandonMove && p.Placement(ctx).Placement().Move != nil {
		return errors.New("a move is open, and without the fence two shards would accept writes for its keys: " +
			"run `shardstream reshard finish` or `cancel` first, or pass --abandon-move")
	}
	defer LockViews(ctx, p)() // or a running process would make again what it finds missing
	failures := parallel.Map(p.ShardList(), func(shard *source.Shard) error {
		return blame.On("shard "+shard.Name, ReleaseShard(ctx, p.Config, shard))
	})
	if targets {
		destroyed := parallel.Map(p.Targets, func(target managed.Target) error {
			return blame.On(target.Name(), destroy(ctx, target))
		})
		failures = append(failures, errors.Join(destroyed...), p.Kafka.DeleteTopics(ctx),
			blame.On("control database", managed.SQLStep(p.Control.Pool, p.Control.Schema.Drop()).Run(ctx)))
	}
	return errors.Join(failures...)
}

// ReleaseShard removes all that the pipeline keeps on a shard. The slot goes last, since a running capture would create
// another for as long as the pipeline's schema exists.
func ReleaseShard(ctx context.Context, cfg *config.Config, shard *source.Shard) error {
	if _, err := shard.State(ctx); err != nil && !errors.Is(err, pg.ErrNotSetUp) {
		return err
	}
	return managed.Run(ctx, []managed.Step{
		managed.SQLStep(shard, replica.Schema(cfg, replica.MoveKind).Drop()+"; "+
			replica.Schema(cfg, replica.ReferenceKind).Drop()),
		managed.SQLStep(shard,
			source.WithLockTimeout(shard.Schema.SQL(`DROP PUBLICATION IF EXISTS {schema}; `)+shard.Schema.Drop())),
		managed.SQLStep(shard, shard.DropSlotSQL()),
	})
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
