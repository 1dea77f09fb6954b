package reshard

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/replica"
)

const stepInterval = 200 * time.Millisecond

// Run is the reshard role. Until the context ends, it replicates reference tables, keeps the shards' fences up to date,
// and coordinates moves or stands by to do so. activities is the result of Activities.
func (r *Resharder) Run(ctx context.Context, fences *fence.Keeper, activities map[string]*telemetry.Activity) {
	r.fences = fences
	var workers sync.WaitGroup
	defer workers.Wait()
	supervise := func(task func() error) {
		var last string
		workers.Go(func() {
			retry.Supervise(ctx, task, func(err error) {
				if err.Error() != last {
					last = err.Error()
					r.Log.Warn().Err(err).Msg("resharding is interrupted; retrying")
				}
			})
		})
	}
	for _, shard := range r.Shards {
		supervise(func() error { return r.keepFenced(ctx, shard) })
		if contents := replica.References(r.Config, shard.Name); len(contents.Tables) > 0 {
			supervise(func() error { return r.replicateReferences(ctx, shard, contents, activities) })
			supervise(func() error { return r.followAlteredCopies(ctx, shard, contents.Tables) })
		}
	}
	if r.Config.Placement != nil {
		supervise(func() error { return r.lead(ctx) })
	}
}

// Activities has a new one for each shard's replica of reference tables, by the name of that target.
func (r *Resharder) Activities() map[string]*telemetry.Activity {
	activities := map[string]*telemetry.Activity{}
	for name := range r.Shards {
		if len(replica.References(r.Config, name).Tables) > 0 {
			activities[replica.ReferenceKind+"."+name] = telemetry.NewActivity()
		}
	}
	return activities
}

func (r *Resharder) replicateReferences(
	ctx context.Context, shard *source.Shard, contents replica.Contents, activities map[string]*telemetry.Activity,
) error {
	state, err := r.Kafka.ReadState(ctx)
	if err != nil {
		return err
	}
	if state.Partitions == 0 {
		return pg.ErrNotSetUp
	}
	contents.PartitionOf = broker.Partitioner(state.Partitions)
	target, err := replica.Open(r.Config, shard, contents)
	if err != nil {
		return err
	}
	defer target.Close()
	log := r.Log.With().Str("target", target.Name()).Logger()
	(&sink.Consumer{
		Config: r.Config, Kafka: r.Kafka, Target: target, Shards: r.Shards, Log: log,
		Activity: activities[target.Name()],
	}).Run(ctx)
	return nil
}

// lead coordinates one move after another, for as long as the lease lasts.
func (r *Resharder) lead(ctx context.Context) error {
	lease, err := r.Control.AcquireLease(ctx, control.Coordinating)
	if err != nil {
		return err
	}
	defer lease.Release()
	for epoch := int64(0); retry.Sleep(ctx, stepInterval) == nil; {
		// A move starts with a new placement, so that is all there is to look for.
		p, err := r.Control.PlacementAfter(ctx, epoch)
		if p != nil {
			epoch = p.Epoch
			if p.Move != nil {
				err = r.coordinate(ctx, lease, p)
			}
		}
		// The empty query keeps the lease alive.
		if err = errors.Join(err, lease.Exec("SELECT")); err != nil {
			return err
		}
	}
	return nil
}
