package source

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/config"
)

// Writers are the open transactions that have begun to write a table.
type Writers struct {
	// At is the shard's clock from before they were listed.
	At time.Time
	// Running has their virtual ids. A transaction changes that id when it is prepared, and then only sets Prepared.
	Running  []string
	Prepared bool
}

// Writers lists those who hold the lock that a write takes on the table or a partition. It waits for none.
func (s *Shard) Writers(ctx context.Context, at config.Table) (w Writers, err error) {
	var batch pgx.Batch
	batch.Queue(`SELECT clock_timestamp()`).QueryRow(func(row pgx.Row) error { return row.Scan(&w.At) })
	batch.Queue(`
		WITH RECURSIVE tree(oid) AS (SELECT to_regclass($1)::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid)
		SELECT array_agg(DISTINCT virtualtransaction), coalesce(bool_or(pid IS NULL), false) FROM pg_locks
		WHERE mode = 'RowExclusiveLock' AND relation IN (TABLE tree) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
		Qualified(at)).QueryRow(func(row pgx.Row) error { return row.Scan(&w.Running, &w.Prepared) })
	err = s.DB.SendBatch(ctx, &batch).Close()
	return w, err
}
