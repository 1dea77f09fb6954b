package reshard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/replica"
)

// pagesPerStatement keeps each transaction to 4 MB of a table.
const pagesPerStatement = 512

// removeCopies deletes the moving rows that a shard does not own, unseen by any target. The replica goes first, or it could put some back.
func (c *coordinator) removeCopies(ctx context.Context, shard *source.Shard) error {
	err := c.exec(ctx, shard, replica.Schema(c.Config, replica.MoveKind).Drop()+
		shard.Schema.SQL(`; UPDATE {schema}.backfills SET finished_at = now() WHERE `+openCopiesSQL))
	if err != nil {
		return err
	}
	copied := c.tables[shard.Name].where(func(shape *source.Shape) bool {
		return hasKey(shape) && c.wasCopied(shard.Name, shape)
	})
	return c.eachRangeOfCopies(ctx, shard, copied, "DELETE", func(table, sql string, args []any) error {
		c.note("deleting the copies of %s on %s", table, shard.Name)
		started, deleted := time.Now(), int64(0)
		err := c.change(ctx, shard, func(ctx context.Context, tx pgx.Tx) error {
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
		// Resting as long as it worked leaves the shard half its time, however slow it has become.
		return retry.Sleep(ctx, time.Since(started))
	})
}

// wasCopied tells whether a relation is one of those that the move has copied, under this name or an earlier one.
func (c *coordinator) wasCopied(shard string, shape *source.Shape) bool {
	return slices.Contains(c.Progress.Tables, shape.Name) || slices.Contains(c.Progress.Relations[shard], shape.OID)
}

// requireStillCarried keeps copies from being deleted while their table is missing or paused on another shard.
// They may be the only rows left.
func (c *coordinator) requireStillCarried() error {
	for _, name := range c.names() {
		for _, shape := range c.tables[name].all() {
			if why := c.tables.whyNotCarried(shape.Name); why != "" && c.wasCopied(name, shape) {
				return source.Problem{
					Cause: "table " + shape.Name + " was copied, and can be carried no longer", Fix: why,
				}
			}
		}
	}
	return nil
}

// requireNoStrays looks in the uncopied tables for moving rows that their shard does not own.
// They may be the only ones, so they are not ours to delete, and the fence would cut the application off from them.
func (c *coordinator) requireNoStrays(ctx context.Context) error {
	return c.eachShard(func(shard *source.Shard) error { return c.requireNoStraysOn(ctx, shard) })
}

func (c *coordinator) requireNoStraysOn(ctx context.Context, shard *source.Shard) error {
	uncopied := slices.DeleteFunc(c.tables.carriedOn(shard.Name), func(shape *source.Shape) bool {
		return c.wasCopied(shard.Name, shape)
	})
	return c.eachRangeOfCopies(ctx, shard, uncopied, "SELECT", func(table, sql string, args []any) error {
		var found bool
		if err := shard.QueryRow(ctx, "SELECT EXISTS ("+sql+")", args...).Scan(&found); err != nil || !found {
			return err
		}
		if c.Progress.Generation > 0 {
			return source.Problem{
				Cause: "table " + table + " was added during the move, and has rows that were never copied to their keys' owner",
				Fix:   "move them there and delete them here under the skip signal, or take the table out of the configuration and roll back before adding it",
			}
		}
		return source.Problem{
			Cause: "table " + table + " already has rows of keys that are to come here",
			Fix:   "delete them under the skip signal if they are left over, or cancel the move",
		}
	})
}

// eachRangeOfCopies gives a SELECT or DELETE of each range of pages in which the shard could have copies.
func (c *coordinator) eachRangeOfCopies(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape, verb string,
	visit func(table, sql string, args []any) error,
) error {
	if len(shapes) == 0 {
		return nil
	}
	holdsCopies := false
	ownership, err := shard.Ownership(ctx)
	for _, tenure := range ownership.Units {
		holdsCopies = holdsCopies || !tenure.Owned
	}
	if err != nil || !holdsCopies {
		return err
	}
	var keys []any
	if len(c.keys) > 0 {
		keys = []any{c.keys}
	}
	for _, shape := range shapes {
		for _, leaf := range shape.Leaves {
			// Another table may take the leaf's name meanwhile.
			sql := shard.RangeSQL(verb, shape, &leaf, source.Copied, keys != nil) +
				fmt.Sprintf(" AND tableoid = %d", leaf.OID)
			ranges, err := pageRanges(ctx, shard, leaf)
			for i := 0; err == nil && i < len(ranges); i++ {
				err = visit(shape.Name, sql, append(ranges[i], keys...))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// pageRanges divides a leaf into pairs of row addresses, each for one statement.
func pageRanges(ctx context.Context, shard *source.Shard, leaf source.Leaf) (ranges [][]any, err error) {
	var pages int64
	err = shard.QueryRow(ctx, `SELECT pg_relation_size($1::oid) / current_setting('block_size')::int`,
		leaf.OID).Scan(&pages)
	for page := int64(0); page < pages; page += pagesPerStatement {
		ranges = append(ranges, []any{fmt.Sprintf("(%d,0)", page), fmt.Sprintf("(%d,0)", page+pagesPerStatement)})
	}
	return ranges, err
}
