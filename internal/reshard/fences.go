package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

// fenceInterval is how often a shard is looked at for new tables between moves.
const fenceInterval = 2 * time.Second

// briefLock starts the creation of triggers. All of the table's writers queue behind that lock.
const briefLock = "SET LOCAL lock_timeout = '25ms';\n"

// isFenceable includes the tables that a move does not copy, so that no row can be written where its key is not.
// A table that is left out of capture is left alone.
func isFenceable(shape *source.Shape) bool {
	foreign := func(leaf source.Leaf) bool { return !leaf.Owned }
	return hasKey(shape) && !shape.LeftOut && (shape.RelKind == "r" || shape.RelKind == "p") &&
		shape.Owned && !slices.ContainsFunc(shape.Leaves, foreign) && printsAlike(shape.Column(shape.ShardKey))
}

// missingTriggers gives a statement for each table that is not fenced.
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

// createTriggers fences those of the tables that can be, and are not.
func (c *coordinator) createTriggers(ctx context.Context, shard *source.Shard, shapes []*source.Shape) error {
	shapes = slices.DeleteFunc(shapes, func(shape *source.Shape) bool { return !isFenceable(shape) })
	statements, err := missingTriggers(ctx, shard, shapes)
	for i := 0; err == nil && i < len(statements); i++ {
		err = c.exec(ctx, shard, statements[i])
	}
	if pg.Is(err, pg.LockNotAvailable) {
		return waiting("waiting for a moment without open writes to create the fence's triggers")
	}
	return err
}

func (c *coordinator) raiseFence(ctx context.Context, shard *source.Shard) error {
	if err := c.createTriggers(ctx, shard, c.tables[shard.Name].all()); err != nil {
		return err
	}
	return fence.AwaitOlderWriters(ctx, shard, c.tables[shard.Name].where(isFenceable), func(transaction string) {
		c.note("waiting for a transaction on %s that is older than the move: %s", shard.Name, transaction)
	})
}

// keepFenced extends a shard's fence between moves, to what changes with no operator.
// During a move it stands back, because a hole in the fence must then make the coordinator copy again.
func (r *Resharder) keepFenced(ctx context.Context, shard *source.Shard) error {
	tables, due := &shardTables{}, false
	for retry.Sleep(ctx, fenceInterval) == nil {
		limited, cancel := context.WithTimeout(ctx, askTimeout)
		ownership, err := shard.Ownership(limited)
		if err == nil && ownership.Routing != nil && ownership.Routing.Move == nil {
			var changed bool
			changed, err = tables.refresh(limited, r.Config, shard)
			due = due || changed
			if err == nil && due {
				err = extendFence(limited, shard, tables.where(isFenceable))
				due = err != nil
			}
		}
		cancel()
		if err != nil && !pg.Missing(err) && !pg.Is(err, pg.LockNotAvailable) {
			return fmt.Errorf("fence the new tables of shard %s: %w", shard.Name, err)
		}
	}
	return nil
}

// extendFence covers a pattern's new tables, and lets NULL through where a shard key has come to allow it.
func extendFence(ctx context.Context, shard *source.Shard, shapes []*source.Shape) error {
	var wanting []*source.Shape
	raised := false
	for _, shape := range shapes {
		covered, err := fence.Covers(ctx, shard, shape)
		if err != nil {
			return err
		}
		raised = raised || covered
		if covered && shape.NullableKey() || !covered && shape.Discovered() {
			wanting = append(wanting, shape)
		}
	}
	if !raised {
		return nil // the move was cancelled before it fenced any
	}
	statements, err := missingTriggers(ctx, shard, wanting)
	for _, sql := range statements {
		_, failed := shard.Exec(ctx, sql)
		err = cmp.Or(err, failed)
	}
	return err
}
