package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/capture"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// PauseShard drains a shard into every target and drops its slot. After an interruption, running it again does the
// rest.
func PauseShard(ctx context.Context, p *pipeline.Pipeline, name string, report pipeline.Reporter) error {
	shard, state, err := readShard(ctx, p, name)
	if err != nil {
		return err
	}
	var history broker.History
	awaitDrained := func(drained bool) error {
		return pipeline.Poll(ctx, report, func(ctx context.Context) error {
			published, err := p.Kafka.ReadState(ctx)
			history = published.Sources[name]
			if err == nil && (history.Era == 0 || history.Drained != drained) {
				return fmt.Errorf("%s is not drained yet; is `shardstream run` capturing it?", name)
			}
			return err
		})
	}
	if !state.Paused {
		// After a resume, Kafka goes on saying "drained" until capture has started again. Wait for that,
		// or the end of the last pause would be taken for the end of this one.
		if err := awaitDrained(false); err != nil {
			return err
		}
		if err := shard.Pause(ctx, p.Config); err != nil {
			return fmt.Errorf("%w; `shardstream shard resume %s` removes the triggers that were made", err, name)
		}
	}
	if err := awaitDrained(true); err != nil {
		return err
	}
	// Kafka has everything, so a target that is down need not keep the shard's WAL.
	if err := pipeline.Poll(ctx, report, managed.SQLStep(shard, shard.DropSlotSQL()).Run); err != nil {
		return err
	}
	if err := shard.Withdraw(ctx); err != nil {
		return blame.On("shard "+name, err)
	}
	return p.WaitForHistory(ctx, name, history, report)
}

// ResumeShard lets capture go on, and gives the tables that changed during the pause and will be backfilled. A pause
// that had not yet drained the shard is simply cancelled.
func ResumeShard(ctx context.Context, p *pipeline.Pipeline, name string) (changed []string, err error) {
	shard, state, err := readShard(ctx, p, name)
	if err != nil {
		return nil, err
	}
	published, err := p.Kafka.ReadState(ctx)
	if err != nil {
		return nil, err
	}
	if !state.Paused || !published.Sources[name].Drained {
		return nil, blame.On("shard "+name, shard.CancelPause(ctx))
	}
	moves, err := fence.InspectOtherMoves(ctx, shard)
	if err := cmp.Or(err, moves.Err()); err != nil {
		return nil, blame.On("shard "+name, err)
	}
	err = shard.WatchSlotCreation(ctx, p.Log, func() (err error) {
		changed, err = shard.Resume(ctx, p.Config)
		return err
	})
	return changed, blame.On("shard "+name, err)
}

func readShard(ctx context.Context, p *pipeline.Pipeline, name string) (*source.Shard, source.State, error) {
	shard, err := p.ShardNamed(name)
	if err != nil {
		return nil, source.State{}, err
	}
	state, err := shard.State(ctx)
	return shard, state, blame.On("shard "+name, err)
}

// Removal is how RemoveShard left the shard itself.
type Removal struct {
	// Unreleased is why the shard may still have the pipeline's slot and schema, or nil if they were dropped.
	Unreleased error
	// Notes say which tables keep a replica identity that the pipeline may have set, and whether the fence stays.
	Notes []string
}

// RemoveShard takes a shard's rows out of every target. The shard may be dead, or have left the configuration.
func RemoveShard(
	ctx context.Context, p *pipeline.Pipeline, name string, report pipeline.Reporter,
) (removal Removal, err error) {
	published, err := p.Kafka.ReadState(ctx)
	if err != nil {
		return removal, err
	}
	shard, err := p.ShardNamed(name)
	if err != nil && published.Sources[name].Era == 0 {
		return removal, err
	}
	current, err := requireRemovable(ctx, p, name)
	if err != nil {
		return removal, err
	}
	removal.Unreleased = errors.New("it is not in the configuration")
	asking, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
	defer cancel()
	tables, _ := p.Shards.Tables(asking, p.Config) // RepublishOthers reports another shard that does not answer
	republished := conflict.TablesToRepublish(asking, p.Config, shard, tables)
	if shard != nil {
		limited, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
		defer cancel()
		removal.Notes, removal.Unreleased = setup.NewRelease(limited, p, current).Shard(limited, shard)
	}
	history, err := capture.Erase(ctx, p.Kafka, name, p.Config.TableNames())
	if err != nil {
		return removal, err
	}
	if err := conflict.RepublishOthers(ctx, p.Config, p.Shards, name, republished); err != nil {
		return removal, err
	}
	return removal, p.WaitForHistory(ctx, name, history, report)
}

// requireRemovable also returns the placement.
func requireRemovable(ctx context.Context, p *pipeline.Pipeline, name string) (*control.Placement, error) {
	if slices.Equal(p.Config.ShardNames(), []string{name}) {
		return nil, fmt.Errorf("%s is the only shard: run `shardstream teardown --yes --targets` instead", name)
	}
	for _, table := range p.Config.TableNames() {
		if p.Config.Tables[table].Reference == name {
			return nil, fmt.Errorf("table %s is captured from %s: "+
				"give it another reference shard, and run `shardstream setup`", table, name)
		}
	}
	watcher := control.NewWatcher(p.Control, p.Config)
	if err := cmp.Or(watcher.Refresh(ctx), watcher.Doubt()); err != nil {
		return nil, err
	}
	if watcher.Placement().Move != nil {
		return nil, errors.New("a move is open: finish or cancel it first")
	}
	if watcher.Placement().GivesKeys(name) {
		return nil, fmt.Errorf("the placement gives keys to %s: "+
			"move them to other shards, leave it out of the placement, and run `shardstream setup`", name)
	}
	return watcher.Placement(), nil
}
