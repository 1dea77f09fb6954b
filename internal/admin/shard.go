package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/capture"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/managed"
)

// PauseShard drains a shard into every target and drops its slot. After an interruption, running it again goes on where it was.
func (p *Pipeline) PauseShard(ctx context.Context, name string, progress Progress) error {
	shard, err := p.ShardNamed(name)
	if err != nil {
		return err
	}
	w := &waiter{Pipeline: p, progress: progress}
	state, err := shard.State(ctx)
	if err != nil {
		return blame.On("shard "+name, err)
	}
	if !state.Paused {
		// Until capture has taken the shard up again, Kafka still tells of the last pause.
		if _, err := w.awaitDrained(ctx, shard, false); err != nil {
			return err
		}
		if err := shard.Pause(ctx, p.Config); err != nil {
			return fmt.Errorf("%w; `shardstream shard resume %s` removes the triggers that were made", err, name)
		}
	}
	history, err := w.awaitDrained(ctx, shard, true)
	if err != nil {
		return err
	}
	// Kafka has everything, so a target that is down need not keep the shard's WAL.
	if err := w.poll(ctx, managed.SQLStep(shard, shard.DropSlotSQL()).Run); err != nil {
		return err
	}
	return w.awaitHistory(ctx, name, history)
}

func (w *waiter) awaitDrained(ctx context.Context, shard *source.Shard, drained bool) (history broker.History, err error) {
	err = w.poll(ctx, func(ctx context.Context) error {
		published, err := w.Kafka.ReadState(ctx)
		if history = published.Sources[shard.Name]; err == nil && (history.Era == 0 || history.Drained != drained) {
			return pending{what: fmt.Sprintf("%s is not drained yet; is `shardstream run` capturing it?", shard.Name)}
		}
		return err
	})
	return history, err
}

// awaitHistory returns once every target shows all that a source has published.
func (w *waiter) awaitHistory(ctx context.Context, name string, history broker.History) error {
	return errors.Join(each(w.Targets, func(target managed.Target) error {
		return blame.On(target.Name(), w.poll(ctx, func(ctx context.Context) error {
			standing, err := managed.ReadCheckpoints(ctx, target)
			if err != nil {
				return err
			}
			if err := (mark{history.Era, history.Beat}).reachedBy(target, standing, name); err != nil {
				return err
			}
			return target.Refresh(ctx)
		}))
	})...)
}

// ResumeShard lets capture go on, and gives the tables that changed during the pause and will be backfilled.
func (p *Pipeline) ResumeShard(ctx context.Context, name string) (changed []string, err error) {
	shard, err := p.ShardNamed(name)
	if err != nil {
		return nil, err
	}
	state, err := shard.State(ctx)
	if err != nil {
		return nil, blame.On("shard "+name, err)
	}
	published, err := p.Kafka.ReadState(ctx)
	if err != nil {
		return nil, err
	}
	if !state.Paused || !published.Sources[name].Drained {
		return nil, blame.On("shard "+name, shard.CancelPause(ctx))
	}
	changed, err = shard.Resume(ctx, p.Config)
	return changed, blame.On("shard "+name, err)
}

// Removal is how RemoveShard left the shard itself.
type Removal struct {
	// Unreleased is why it may still have the pipeline's slot and schema, or nil.
	Unreleased error
}

// RemoveShard takes a shard's rows out of every target. The shard may be dead, or have left the configuration.
func (p *Pipeline) RemoveShard(ctx context.Context, name string, progress Progress) (removal Removal, err error) {
	published, err := p.Kafka.ReadState(ctx)
	if err != nil {
		return removal, err
	}
	shard, err := p.ShardNamed(name)
	if err != nil && published.Sources[name].Era == 0 {
		return removal, err
	}
	if err := p.requireRemovable(ctx, name); err != nil {
		return removal, err
	}
	removal.Unreleased = errors.New("it is not in the configuration")
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	tables, _ := p.Shards.Tables(asking, p.Config) // RepublishOthers reports another shard that does not answer
	entangled := conflict.Entangled(asking, p.Config, shard, tables)
	if shard != nil {
		limited, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		removal.Unreleased = p.releaseShard(limited, shard)
	}
	history, err := capture.Erase(ctx, p.Kafka, name, p.Config.TableNames())
	if err != nil {
		return removal, err
	}
	if err := conflict.RepublishOthers(ctx, p.Config, p.Shards, name, entangled); err != nil {
		return removal, err
	}
	return removal, (&waiter{Pipeline: p, progress: progress}).awaitHistory(ctx, name, history)
}

func (p *Pipeline) requireRemovable(ctx context.Context, name string) error {
	if slices.Equal(p.Config.ShardNames(), []string{name}) {
		return fmt.Errorf("%s is the only shard: run `shardstream teardown --yes --targets` instead", name)
	}
	for _, table := range p.Config.TableNames() {
		if p.Config.Tables[table].Reference == name {
			return fmt.Errorf("table %s is captured from %s: give it another reference shard, and run `shardstream setup`", table, name)
		}
	}
	watcher := control.NewWatcher(p.Control, p.Config)
	if err := watcher.Refresh(ctx); err != nil {
		return err
	}
	if watcher.Placement().Move != nil {
		return errors.New("a move is open: finish or cancel it first")
	}
	if givesKeys(watcher.Placement(), name) {
		return fmt.Errorf("the placement gives keys to %s: move them to other shards, leave it out of the placement, and run `shardstream setup`", name)
	}
	return nil
}

// givesKeys tells whether a placement names the shard, or has a ring over all of its shards.
func givesKeys(p *control.Placement, name string) bool {
	if p.Spec == nil || !slices.Contains(p.Shards, name) {
		return false
	}
	_, err := placement.New(*p.Spec, slices.DeleteFunc(slices.Clone(p.Shards), func(shard string) bool { return shard == name }))
	return err != nil || p.Spec.Ring != nil && len(p.Spec.Ring.Shards) == 0
}
