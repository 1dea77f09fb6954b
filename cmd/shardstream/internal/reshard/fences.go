package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// fenceInterval is how often a shard is checked for new tables between moves.
const fenceInterval = 2 * time.Second

// briefLock precedes the creation of triggers, because all of the table's writers queue while that waits for its lock.
const briefLock = "SET LOCAL lock_timeout = '25ms';\n"

// isFenceable tells whether a table can and should be fenced. That includes tables which a move does not copy, so that
// no row is written to a shard that has lost its key. It excludes those that are left out of capture.
func isFenceable(shape *source.Shape) bool {
	foreign := func(leaf source.Leaf) bool { return !leaf.Owned }
	return hasKey(shape) && !shape.LeftOut && (shape.RelKind == "r" || shape.RelKind == "p") &&
		shape.Owned && !slices.ContainsFunc(shape.Leaves, foreign) && hasStableText(shape.Column(shape.ShardKey))
}

// missingTriggers returns a statement for each table that is not fully fenced.
func missingTriggers(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape,
) (statements []string, err error) {
	for _, shape := range shapes {
		sql, err := fence.TriggersSQL(ctx, shard, shape)
		if err != nil {
			return nil, err
		}
		if sql != "" {
			statements = append(statements, briefLock+sql)
		}
	}
	return statements, nil
}

// createTriggers fences those of the tables that are fenceable and not yet fenced.
func (c *coordinator) createTriggers(ctx context.Context, shard *source.Shard, shapes []*source.Shape) error {
	statements, err := missingTriggers(ctx, shard, lists.Filter(shapes, isFenceable))
	for i := 0; err == nil && i < len(statements); i++ {
		err = c.exec(ctx, shard, statements[i])
	}
	if pg.Is(err, pg.LockNotAvailable) {
		return waiting("waiting for a moment without open writes to create the fence's triggers")
	}
	return err
}

// raiseFence returns once every write to the shard's fenceable tables goes through the fence.
func (c *coordinator) raiseFence(ctx context.Context, shard *source.Shard) error {
	if err := c.createTriggers(ctx, shard, c.tables[shard.Name].all()); err != nil {
		return err
	}
	return fence.AwaitOlderWriters(ctx, shard, c.tables[shard.Name].where(isFenceable), func(transaction string) {
		c.showWaiting("waiting for a transaction on %s that is older than the move: %s", shard.Name, transaction)
	})
}

// keepFenced mends a shard's fence between moves, and extends it as tables are created or altered without a run of
// setup. During a move it only records what is fenced. The coordinator must then find any hole in the fence itself, and
// copy again.
func (r *Resharder) keepFenced(ctx context.Context, shard *source.Shard) error {
	keeper := &fenceKeeper{config: r.Config, control: r.Control, shard: shard}
	for retry.Sleep(ctx, fenceInterval) == nil {
		if err := keeper.look(ctx); err != nil && !pg.Missing(err) && !pg.Is(err, pg.LockNotAvailable) {
			return fmt.Errorf("keep shard %s fenced: %w", shard.Name, err)
		}
	}
	return nil
}

type fenceKeeper struct {
	config  *config.Config
	control *control.DB
	shard   *source.Shard
	tables  shardTables
	// settled is set while the tables have not changed since the fence was last extended.
	settled bool
}

func (k *fenceKeeper) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	holes, err := fence.FindHoles(ctx, k.shard)
	if err != nil || holes.Routing == nil {
		return err
	}
	changed, err := k.tables.refresh(ctx, k.config, k.shard)
	if err != nil || k.settled && !changed && holes.Routing.Move == nil && len(holes.Failures()) == 0 {
		return err
	}
	k.settled = false
	fenceable := k.tables.where(isFenceable)
	if err := fence.Remember(ctx, k.shard, fenceable); err != nil {
		return err
	}
	if holes.Routing.Move != nil {
		return k.sealClosedMove(ctx, *holes.Routing)
	}
	if len(holes.Functions) > 0 {
		if err := k.restoreFunctions(ctx, holes.Functions); err != nil {
			return err
		}
	}
	if err := extendFence(ctx, k.shard, fenceable, holes.Tables); err != nil {
		return err
	}
	k.settled = true
	return fence.Remember(ctx, k.shard, fenceable)
}

// restoreFunctions also backfills if owns was among the broken functions, since backfills select their rows with it.
func (k *fenceKeeper) restoreFunctions(ctx context.Context, broken []string) error {
	return fence.RestoreFunctions(ctx, k.shard, func(tx source.Metadata) error {
		if !slices.Contains(broken, "owns") {
			return nil
		}
		_, err := tx.RequestBackfills(ctx, lists.Map(k.tables.where(hasKey), func(shape *source.Shape) schema.Scope {
			return schema.Scope{Table: shape.Name}
		})...)
		return err
	})
}

// extendFence fences the new tables that match a pattern, and replaces the triggers of a table that has a hole, or
// whose shard key has become nullable.
func extendFence(ctx context.Context, shard *source.Shard, shapes []*source.Shape, holes []string) error {
	var outdated []*source.Shape
	raised := len(holes) > 0
	for _, shape := range shapes {
		covered, err := fence.Covers(ctx, shard, shape)
		if err != nil {
			return err
		}
		raised = raised || covered
		if covered && shape.NullableKey() || !covered && shape.Discovered() ||
			slices.Contains(holes, shape.Qualified()) {
			outdated = append(outdated, shape)
		}
	}
	if !raised {
		return nil // the move was cancelled before it fenced any
	}
	statements, err := missingTriggers(ctx, shard, outdated)
	for _, sql := range statements {
		err = cmp.Or(err, pg.Exec(ctx, shard, sql))
	}
	return err
}
