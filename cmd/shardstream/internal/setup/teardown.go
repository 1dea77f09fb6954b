package setup

import (
	"context"
	"errors"
	"sync"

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
// A server that fails does not keep the others from being cleaned. The notes are those of ReleaseShard.
func Teardown(ctx context.Context, p *pipeline.Pipeline, targets, abandonMove bool) (notes []string, err error) {
	if !abandonMove && p.Placement(ctx).Placement().Move != nil {
		return nil, errors.New("a move is open, and without the fence two shards would accept writes for its keys: " +
			"run `shardstream reshard finish` or `cancel` first, or pass --abandon-move")
	}
	defer LockViews(ctx, p)() // or a running process would make again what it finds missing
	var mu sync.Mutex
	failures := parallel.Map(p.ShardList(), func(shard *source.Shard) error {
		kept, err := ReleaseShard(ctx, p.Config, shard)
		mu.Lock()
		defer mu.Unlock()
		notes = append(notes, kept...)
		return blame.On("shard "+shard.Name, err)
	})
	if targets {
		destroyed := parallel.Map(p.Targets, func(target managed.Target) error {
			return blame.On(target.Name(), destroy(ctx, target))
		})
		failures = append(failures, errors.Join(destroyed...), p.Kafka.DeleteTopics(ctx),
			blame.On("control database", managed.SQLStep(p.Control.Pool, p.Control.Schema.Drop()).Run(ctx)))
	}
	return lists.Union(notes), errors.Join(failures...)
}

// ReleaseShard removes all that the pipeline keeps on a shard, and puts back the replica identities that it found. The
// notes say where it could not.
//
// The slot goes early, so that it keeps no WAL if a lock holds up the rest, and again at the end, in case a running
// capture was creating another. The record of the identities goes last, so that a second run can finish the work.
func ReleaseShard(ctx context.Context, cfg *config.Config, shard *source.Shard) (notes []string, err error) {
	_, err = shard.State(ctx)
	if err != nil && !errors.Is(err, pg.ErrNotSetUp) {
		return nil, err
	}
	if err == nil {
		// An earlier release's schema lacks what it takes to change an identity. One that is too damaged to upgrade
		// must still be removed, and the notes then name the identities that stay.
		if pending, _ := shard.Schema.Pending(ctx, shard); pending != "" {
			_ = managed.SQLStep(shard, source.WithLockTimeout(pending)).Run(ctx)
		}
	}
	run := func(statements ...string) error {
		return managed.Run(ctx, lists.Map(statements, func(sql string) managed.Step {
			return managed.SQLStep(shard, sql)
		}))
	}
	replicas := replica.Schema(cfg, replica.MoveKind).Drop() + "; " + replica.Schema(cfg, replica.ReferenceKind).Drop()
	if err := run(replicas, shard.UnregisterSQL(), shard.DropSlotSQL()); err != nil {
		return nil, err
	}
	release, err := shard.PlanRelease(ctx, nil)
	if err != nil {
		return nil, err
	}
	notes = lists.Map(release.Notes, func(note string) string { return "shard " + shard.Name + ": " + note })
	return notes, run(append(release.Statements, source.WithLockTimeout(shard.Schema.Drop()), shard.DropSlotSQL())...)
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
