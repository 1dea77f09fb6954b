package source

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
)

// Writers are the open transactions that have begun to write a table.
type Writers struct {
	// At is the shard's clock just before they were listed.
	At time.Time
	// Running has their virtual transaction IDs. Preparing a transaction changes that ID, so it cannot be followed by
	// it. Prepared is set if any of them is a prepared transaction.
	Running  []string
	Prepared bool
}

// writeLock is a transaction's lock on a table, or on a partition of it.
type writeLock struct {
	Transaction string
	Prepared    bool
	OID         uint32
	// Schema and Relation are empty while the table's creation is uncommitted.
	Schema, Relation string
}

const writeLocksSQL = `
WITH RECURSIVE held AS (
	SELECT virtualtransaction, pid, relation FROM pg_locks
	WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	UNION SELECT virtualtransaction, pid, inhparent FROM held JOIN pg_inherits ON inhrelid = relation)
SELECT virtualtransaction, pid IS NULL, relation, coalesce(nspname::text, ''), coalesce(relname::text, '')
FROM held LEFT JOIN pg_class c ON c.oid = relation LEFT JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid IS NULL OR relkind IN ('r', 'p')`

// Writers lists the transactions that hold a RowExclusiveLock on any relation of a captured table. It does not wait for
// them.
func (s *Shard) Writers(ctx context.Context, cfg *config.Config, table string) (w Writers, err error) {
	if err := s.pool.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&w.At); err != nil {
		return w, err
	}
	locks, err := pg.All[writeLock](ctx, s.pool, writeLocksSQL)
	if err != nil || len(locks) == 0 {
		return w, err
	}
	pick := Pick{Tables: []string{table}}
	for _, lock := range locks {
		pick.Tenants = append(pick.Tenants, lock.Schema)
	}
	// Capture follows a table through a rename by its OID.
	tracked, err := s.tracked(ctx, pick)
	var followed []uint32
	for name, t := range tracked {
		if t.Shape != nil && TableOf(cfg, name) == table {
			followed = append(followed, t.Shape.OID)
		}
	}
	entry, _ := cfg.Table(table)
	for _, lock := range locks {
		name, captured := cfg.TableAt(lock.Schema, lock.Relation)
		// A table that is being created has no name yet, and could be a new tenant's.
		couldBe := lock.Relation == "" && (entry.Matched || entry.Schemas != "")
		if captured && name == table || couldBe || slices.Contains(followed, lock.OID) {
			w.Running, w.Prepared = append(w.Running, lock.Transaction), w.Prepared || lock.Prepared
		}
	}
	return w, err
}
