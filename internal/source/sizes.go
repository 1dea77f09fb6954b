package source

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
)

// KeySize is about how much of a table one shard key has.
type KeySize struct {
	Key  string
	Rows float64
	// Bytes is the size of the live rows as they are stored, large values included, and without indexes.
	Bytes float64
}

// Pages counts the pages of the relations' leaves.
func (s *Shard) Pages(ctx context.Context, shapes ...*Shape) (float64, error) {
	return pg.Value[float64](ctx, s.pool, `
		SELECT coalesce(sum(pg_relation_size(leaf)), 0) / current_setting('block_size')::int
		FROM unnest($1::oid[]) leaf`, LeafOIDs(shapes...))
}

// SampleKeys estimates the size of each shard key that it meets in a share of the table's pages, from 0 to 1.
// It reads no large value: pg_column_size takes the size from the pointer to it.
func (s *Shard) SampleKeys(ctx context.Context, shape *Shape, share float64) ([]KeySize, error) {
	const virtual = "v"
	size := "24::bigint" // a row's header
	for _, c := range shape.Columns {
		if c.Generated != virtual {
			size += " + coalesce(pg_column_size(" + pg.Ident(c.Name) + "), 0)"
		}
	}
	return pg.All[KeySize](ctx, s.pool, fmt.Sprintf(`
		SELECT format('%%s', %s) COLLATE "C", count(*) / $1::float8, sum(%s) / $1::float8
		FROM %s TABLESAMPLE SYSTEM (100 * $1::float8) REPEATABLE (0) WHERE %[1]s IS NOT NULL GROUP BY 1`,
		pg.Ident(shape.ShardKey), size, shape.Qualified()), share)
}
