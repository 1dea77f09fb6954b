package reshard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/replica"
)

// pagesPerStatement keeps each transaction to 4 MB of a table.
const pagesPerStatement = 512

// removeCopies deletes the moving rows that a shard does not own, under the skip signal so that no target sees it. It
// first drops the replica's bookkeeping, which stops any writer that could put rows back.
func (c *coordinator) removeCopies(ctx context.Context, shard *source.Shard) error {
	err := c.exec(ctx, shard, replica.Schema(c.Config, replica.MoveKind).Drop()+"; "+
		shard.CancelCopiesSQL(replica.MoveKind))
	if err != nil {
		return err
	}
	copied := c.tables[shard.Name].where(func(shape *source.Shape) bool {
		return hasKey(shape) && c.wasCopied(shard.Name, shape)
	})
	return c.eachRangeOfCopies(ctx, shard, copied, "DELETE", func(table, sql string, args []any) error {
		c.showWaiting("deleting the copies of %s on %s", table, shard.Name)
		started, deleted := time.Now(), int64(0)
		err := c.transact(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "SET LOCAL session_replication_role = replica; "+shard.SkipSQL()); err != nil {
				return err
			}
			done, err := tx.Exec(ctx, sql, args...)
			deleted = done.RowsAffected()
			return err
		})
		if err != nil || deleted == 0 {
			return err
		}
		// Sleeping as long as the delete took leaves the shard half of its time, however slow it has become.
		return retry.Sleep(ctx, time.Since(started))
	})
}

// wasCopied tells whether a relation is one of those that the move has copied, under this name, an earlier one,
// or as a partition of another.
func (c *coordinator) wasCopied(shard string, shape *source.Shape) bool {
	isNew := func(leaf source.Leaf) bool { return !slices.Contains(c.State.Leaves[shard], leaf.OID) }
	return slices.Contains(c.State.Tables, shape.Name) || slices.Contains(c.State.Relations[shard], shape.OID) ||
		len(shape.Leaves) > 0 && !slices.ContainsFunc(shape.Leaves, isNew)
}

// copiedRelations returns a shard's relations that are still the very ones that the move has copied.
func (c *coordinator) copiedRelations(shard string) []*source.Shape {
	return c.tables[shard].where(func(shape *source.Shape) bool {
		return hasKey(shape) && slices.Contains(c.State.Relations[shard], shape.OID)
	})
}

// requireStillCopyable fails if a table that was copied is now missing or paused on some shard. Its copies may be the
// only rows left, so they must not be deleted.
func (c *coordinator) requireStillCopyable() error {
	for _, name := range c.names() {
		for _, shape := range c.tables[name].all() {
			if why := c.tables.whyNotCopyable(shape.Name); why != "" && c.wasCopied(name, shape) {
				return source.Problem{
					Cause: "table " + shape.Name + " was copied, and can be carried no longer", Fix: why,
				}
			}
		}
	}
	return nil
}

// requireNoStrays fails if a table that has not been copied has rows of moving keys that the shard does not own. Those
// rows may exist nowhere else, so the move must not delete them, and the fence would cut the application off from them.
func (c *coordinator) requireNoStrays(ctx context.Context, shard *source.Shard) error {
	if err := c.requireNoAttachedStrays(ctx, shard); err != nil {
		return err
	}
	uncopied := slices.DeleteFunc(c.tables.copyableOn(shard.Name), func(shape *source.Shape) bool {
		return c.wasCopied(shard.Name, shape)
	})
	return c.eachRangeOfCopies(ctx, shard, uncopied, "SELECT", func(table, sql string, args []any) error {
		if found, err := pg.Value[bool](ctx, shard, "SELECT EXISTS ("+sql+")", args...); err != nil || !found {
			return err
		}
		if c.State.Generation > 0 {
			return source.Problem{
				Cause: "table " + table + " was added during the move, " +
					"and has rows that were never copied to their keys' owner",
				Fix: strayFix + ", or take the table out of the configuration and roll back before adding it",
			}
		}
		return source.Problem{
			Cause: "table " + table + " already has rows of keys that are to come here",
			Fix:   "delete them under the skip signal if they are left over, or cancel the move",
		}
	})
}

const strayFix = "make sure that the owner has them, and delete them here under the skip signal"

// predatesAttachSQL holds for a row that its partition had when it was attached. The replica's rows are all younger.
const predatesAttachSQL = ` AND age(xmin) >= (SELECT min(age(i.xmin)) FROM pg_inherits i
	WHERE inhrelid IN (SELECT pg_partition_ancestors(%d)))`

// requireNoAttachedStrays is requireNoStrays for the rows that came with a partition since the copy began. A table
// that has been restored from a dump has no such rows, though all of its partitions are new.
func (c *coordinator) requireNoAttachedStrays(ctx context.Context, shard *source.Shard) error {
	known, recorded := c.State.Leaves[shard.Name]
	for _, shape := range c.copiedRelations(shard.Name) {
		for _, leaf := range shape.Leaves {
			if !recorded || leaf.CreatedInPlace || slices.Contains(known, leaf.OID) {
				continue
			}
			part := *shape
			part.Leaves = []source.Leaf{leaf}
			check := func(_, sql string, args []any) error {
				sql = "SELECT EXISTS (" + sql + fmt.Sprintf(predatesAttachSQL, leaf.OID) + ")"
				if found, err := pg.Value[bool](ctx, shard, sql, args...); err != nil || !found {
					return err
				}
				return source.Problem{
					Cause: "partition " + leaf.Name + " was attached with rows of keys that another shard owns",
					Fix:   strayFix,
				}
			}
			if err := c.eachRangeOfCopies(ctx, shard, []*source.Shape{&part}, "SELECT", check); err != nil {
				return err
			}
		}
	}
	return nil
}

// eachRangeOfCopies visits one statement for each range of pages in which the shard could have copies. The statement
// applies the verb, SELECT or DELETE, to the moving rows there that the shard does not own.
func (c *coordinator) eachRangeOfCopies(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape, verb string,
	visit func(table, sql string, args []any) error,
) error {
	if len(shapes) == 0 {
		return nil
	}
	holdsCopies := false
	ownership, err := shard.Ownership(ctx)
	for _, unit := range ownership.Units {
		holdsCopies = holdsCopies || !unit.Owned
	}
	if err != nil || !holdsCopies {
		return err
	}
	var keys []any
	if len(c.keys) > 0 {
		keys = []any{c.keys}
	}
	for _, shape := range shapes {
		err := eachRange(ctx, shard, shape.Leaves, func(leaf source.Leaf, from, to string) (bool, error) {
			// The OID is tested because another table may take the leaf's name meanwhile.
			sql := shard.RangeSQL(verb, shape, &leaf, source.Copied, keys != nil) +
				fmt.Sprintf(" AND tableoid = %d", leaf.OID)
			return false, visit(shape.Name, sql, append([]any{from, to}, keys...))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachRange divides the leaves into ranges of row addresses (ctid), so that no statement has to hold a long
// transaction. It visits them until visit is done or fails. A range includes from, and excludes to.
func eachRange(
	ctx context.Context, shard *source.Shard, leaves []source.Leaf,
	visit func(leaf source.Leaf, from, to string) (done bool, err error),
) error {
	for _, leaf := range leaves {
		pages, err := pg.Value[int64](ctx, shard,
			`SELECT pg_relation_size($1::oid) / current_setting('block_size')::int`, leaf.OID)
		if err != nil {
			return err
		}
		for page := int64(0); page < pages; page += pagesPerStatement {
			done, err := visit(leaf, fmt.Sprintf("(%d,0)", page), fmt.Sprintf("(%d,0)", page+pagesPerStatement))
			if done || err != nil {
				return err
			}
		}
	}
	return nil
}
