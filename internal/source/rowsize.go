package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
)

const (
	// sampledPages is about how many pages of a table SampleRowSize reads.
	sampledPages = 64
	// A table has large values if its mean row, or any sampled one, reaches these sizes.
	largeMeanBytes, largeRowBytes = 1000, 8000
)

// RowSize is from a sample of a table's rows. It counts every column as it is stored, also those that are excluded or
// out of line, which is what REPLICA IDENTITY FULL writes to the WAL for each update and delete.
type RowSize struct {
	Rows, Bytes, Largest int64
	// Changes counts the table's updates and deletes since the server's statistics were reset.
	Changes int64
}

// Add combines two samples.
func (r RowSize) Add(other RowSize) RowSize {
	return RowSize{r.Rows + other.Rows, r.Bytes + other.Bytes, max(r.Largest, other.Largest), r.Changes + other.Changes}
}

// Mean is the bytes of a row, or 0 if the sample is empty.
func (r RowSize) Mean() int64 { return r.Bytes / max(1, r.Rows) }

// IsLarge tells whether FULL would multiply the WAL of a small update.
func (r RowSize) IsLarge() bool { return r.Mean() >= largeMeanBytes || r.Largest >= largeRowBytes }

// SampleRowSize reads a few pages, and no TOAST value. It does not wait long for a lock.
func (s *Shard) SampleRowSize(ctx context.Context, shape *Shape) (size RowSize, err error) {
	sizes := []string{"0::bigint"}
	for _, c := range shape.Columns {
		if c.Generated != "v" {
			sizes = append(sizes, "coalesce(pg_column_size("+pg.Ident(c.Name)+"), 0)")
		}
	}
	begin := "BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = " + pg.Literal(lockTimeout)
	err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		var pages float64
		err := tx.QueryRow(ctx, `
			SELECT coalesce(sum(pg_relation_size(leaf)), 0) / current_setting('block_size')::float8,
			       coalesce(sum(pg_stat_get_tuples_updated(leaf) + pg_stat_get_tuples_deleted(leaf)), 0)::bigint
			FROM unnest($1::oid[]) leaf`, LeafOIDs(shape)).Scan(&pages, &size.Changes)
		if err != nil || pages == 0 {
			return err
		}
		return tx.QueryRow(ctx, fmt.Sprintf(`
			SELECT count(*), coalesce(sum(bytes), 0)::bigint, coalesce(max(bytes), 0)
			FROM (SELECT %s FROM %s TABLESAMPLE SYSTEM (%g)) sample(bytes)`,
			strings.Join(sizes, " + "), shape.Qualified(), min(100, 100*sampledPages/pages)),
			pgx.QueryExecModeExec).Scan(&size.Rows, &size.Bytes, &size.Largest)
	})
	return size, err
}
