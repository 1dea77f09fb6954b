package fence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// askTimeout bounds a question to another server than the one that is being fenced.
	askTimeout  = 2 * time.Second
	keepTimeout = 2 * time.Minute
	maxRounds   = 4
)

// Keeper carries out the shards' plans in a running process. Capture calls it before it backfills, and the reshard role
// every few seconds. Any number of processes may do so at once.
type Keeper struct {
	config    *config.Config
	placement *control.Watcher
	goals     Goals
	kept      map[string]*keptShard
}

type keptShard struct {
	sync.Mutex
	// sound is the version at which the shard last had nothing to do.
	sound string
	// shapes are from the last plan.
	shapes map[string]*source.Shape
}

// NewKeeper follows a watcher, which has to be running.
func NewKeeper(cfg *config.Config, db *control.DB, shards source.Shards, placement *control.Watcher) *Keeper {
	k := &Keeper{cfg, placement, Goals{Control: db, Shards: shards}, map[string]*keptShard{}}
	for name := range shards {
		k.kept[name] = &keptShard{}
	}
	return k
}

// Keep brings a shard's fence up to date as far as it can. A table whose lock it cannot get is left for the next call.
func (k *Keeper) Keep(ctx context.Context, shard *source.Shard) error {
	if k.config.Placement == nil && !hasCopies(k.config, shard.Name) {
		return nil
	}
	goal, err := k.goal(ctx)
	if err != nil {
		return err
	}
	return k.keep(ctx, shard, goal, map[string]error{})
}

// Require is Keep, and fails unless the table may be backfilled: the shard enforces the latest placement, and the table
// is fenced if it has to be. Otherwise a restored shard would publish the rows of keys that have left it.
func (k *Keeper) Require(ctx context.Context, shard *source.Shard, table string) error {
	if k.config.Placement == nil {
		return nil
	}
	unfenced := map[string]error{}
	goal, err := k.goal(ctx)
	if err == nil {
		err = cmp.Or(k.keep(ctx, shard, goal, unfenced), unfenced[table])
	}
	if err == nil && goal.isInMove() {
		var known source.Ownership
		known, err = shard.Ownership(ctx)
		err = cmp.Or(err, goal.forgottenCutovers(shard.Name, known).Err())
	}
	if err != nil {
		return fmt.Errorf("it waits for the fence: %w", err)
	}
	return nil
}

// keep notes in unfenced, by table, why one has not got its fence.
func (k *Keeper) keep(ctx context.Context, shard *source.Shard, goal Goal, unfenced map[string]error) error {
	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	kept := k.kept[shard.Name]
	kept.Lock()
	defer kept.Unlock()
	// New functions are followed by another plan, since a coordinator may have got there first.
	for range maxRounds {
		version, applied, err := k.version(ctx, shard, goal, kept.shapes)
		if err != nil || version == "" || version == kept.sound {
			return err
		}
		plan, err := NewPlan(ctx, k.config, shard, goal)
		if err != nil {
			return err
		}
		kept.shapes = plan.described
		switch {
		case plan.Functions == "" && len(plan.tables) == 0:
			kept.sound = version
			return nil
		case plan.Functions == "" || !applied && !plan.urgent:
			return runSteps(ctx, shard, plan.tables, applied, unfenced)
		}
		if err := pg.Exec(ctx, shard, plan.Functions); err != nil {
			return err
		}
	}
	return errors.New("the fence keeps changing: give every process the same release and configuration")
}

// runSteps goes on past a table that fails. A process whose file is not the one that setup applied would undo the work
// of the others, so it changes no table.
func runSteps(ctx context.Context, shard *source.Shard, steps []step, applied bool, unfenced map[string]error) error {
	var failed error
	for _, step := range steps {
		err := source.ErrOtherFile
		if applied {
			err = pg.Exec(ctx, shard, step.sql)
		}
		if err != nil && step.fences != "" {
			unfenced[step.fences] = err
		}
		if applied && !pg.Is(err, pg.LockNotAvailable) && !pg.Missing(err) {
			failed = cmp.Or(failed, err)
		}
	}
	return failed
}

func (k *Keeper) goal(ctx context.Context) (Goal, error) {
	if k.config.Placement == nil {
		return Goal{}, nil
	}
	p, err := k.placement.Confirmed(ctx)
	if err != nil {
		return Goal{}, err
	}
	return k.goals.For(ctx, p)
}

// version returns a value that changes whenever the statements of the shard's plan could, and whether setup has applied
// this process's file there. A cutover does not change it. It is empty if there is nothing to plan: the shard needs no
// fence, is not set up, or has yet to be migrated.
func (k *Keeper) version(
	ctx context.Context, shard *source.Shard, goal Goal, shapes map[string]*source.Shape,
) (version string, applied bool, err error) {
	var routed bool
	err = shard.Schema.On(shard).QueryRow(ctx, `
		SELECT routing IS NOT NULL, concat_ws(' ', routing #> '{move,id}', fence),
		       coalesce((SELECT applied ->> 'fingerprint' = $1 FROM {schema}.applied), true)
		FROM {schema}.ownership o, {schema}.state WHERE shard = $2`,
		k.config.TablesFingerprint(), shard.Name).Scan(&routed, &version, &applied)
	switch {
	case pg.Is(err, pg.UndefinedColumn):
		return "", false, nil
	case err != nil || !routed && !goal.fences(shard.Name) && !hasCopies(k.config, shard.Name):
		return "", false, pg.IgnoreNoRows(pg.IgnoreMissing(err))
	}
	triggers, err := pg.Value[string](ctx, shard, `
		SELECT concat_ws(' ', count(*), sum(hashint8(xmin::text::bigint)))
		FROM pg_trigger WHERE tgname = ANY ($1::name[])`,
		triggerNames(shard))
	if err != nil {
		return "", false, err
	}
	digest, _, err := shard.Digest(ctx, shapes, true)
	epoch := int64(0)
	if goal.Placement != nil {
		epoch = goal.settled().Epoch
	}
	return fmt.Sprintln(version, triggers, digest, epoch, goal.Moved), applied, err
}
