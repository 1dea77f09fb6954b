package source

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Backfill is one entry of a shard's queue.
type Backfill struct {
	ID int64
	schema.Scope
	// Era and BeginLSN say where its begin record was published. Era is 0 until then.
	Era      uint64
	BeginLSN schema.LSN
	Cursor   ScanCursor
	// Error is why the last attempt failed.
	Error string
	// Deferred is set while an open move keeps it from running. See UnitOwnership.Settled.
	Deferred bool
}

// ByKey tells whether it reads some rows again by key, and has no begin record or sweep.
func (b *Backfill) ByKey() bool { return len(b.Cursor.Rereads) > 0 }

// Whole tells whether it covers every row of the table that the shard owns.
func (b *Backfill) Whole() bool { return b.Scope.Whole() && !b.ByKey() && b.Cursor.Partitions == nil }

// ScanCursor is the cursor of a table scan. A backfill saves it only once the rows before it are safely in Kafka.
type ScanCursor struct {
	Rows int64 `json:"rows"`
	// Leaves is keyed by the OID of the table, or of each of its partitions.
	Leaves map[uint32]LeafCursor `json:"leaves,omitempty"`
	// Rereads, if there are any, are the rows to read by key in place of a scan. See RequestRereads.
	Rereads []Reread `json:"rereads,omitempty"`
	// WaitsFor names the targets that have to consume earlier rows before more are read.
	WaitsFor []string `json:"waits_for,omitempty"`
	// Partitions, if set, limits the scan. See RequestPartitions.
	Partitions *Partitions `json:"partitions,omitempty"`
}

// LeafCursor is the range of row addresses that is still to be read in one leaf. They are valid only while the leaf
// has the same File (its relfilenode), which a rewrite changes.
type LeafCursor struct {
	File uint32 `json:"file"`
	Next int64  `json:"next"`
	End  int64  `json:"end"`
}

// Fraction is how much has been read, from 0 to 1.
func (p ScanCursor) Fraction() float64 {
	var next, end int64
	for _, leaf := range p.Leaves {
		next, end = next+leaf.Next, end+leaf.End
	}
	return float64(next) / float64(max(1, end))
}

// PagesRead counts the pages before the cursor, in all leaves.
func (p ScanCursor) PagesRead() (pages float64) {
	for _, leaf := range p.Leaves {
		pages += float64(leaf.Next) / addressesPerPage
	}
	return pages
}

// RequestBackfills queues one backfill for each scope, wakes capture, and returns the ID of the last.
// A scan selects rows by shard key, so a scope with the key of a local row is widened to the whole table. So is
// one with a key that has a substitute, which the queue could not hold.
func (m Metadata) RequestBackfills(ctx context.Context, scopes ...schema.Scope) (id int64, err error) {
	for _, scope := range scopes {
		if slices.ContainsFunc(scope.Keys, schema.IsLocalKey) || slices.ContainsFunc(scope.Keys, pg.HasSubstitute) {
			scope.Keys = nil
		}
		err := m.own.QueryRow(ctx, `
			INSERT INTO {schema}.backfills (table_name, keys, target, if_missing, moving)
			VALUES ($1, $2, $3, $4, $5) RETURNING id`,
			scope.Table, scope.Keys, scope.Target, scope.IfMissing, scope.Moving).Scan(&id)
		if err != nil {
			return 0, pg.NotSetUp(err)
		}
	}
	return id, m.Wake(ctx)
}

// RequestMissing queues a backfill of each table, for every target that lacks it. The caller is a target that has read
// the shard's records up to seen. A table is skipped if the target has yet to reach the begin record of such a
// backfill, or if capture has yet to see the table, since capture then queues one itself.
func (s *Shard) RequestMissing(ctx context.Context, tables []string, seen schema.Position) error {
	// A batch is one transaction. The lock keeps two targets from both finding no backfill and both queueing one.
	var batch pgx.Batch
	batch.Queue(`SELECT pg_advisory_xact_lock($1::regclass::oid::int, 0)`, pg.Ident(s.Schema.Name)+".backfills")
	batch.Queue(s.Schema.SQL(`
		INSERT INTO {schema}.backfills (table_name, target, if_missing)
		SELECT DISTINCT name, '', true FROM unnest($1::text[]) name, {schema}.state
		WHERE era = $2 AND name NOT IN (SELECT t.name FROM {schema}.tables t WHERE shape IS NULL) AND name NOT IN (
			SELECT table_name FROM {schema}.backfills b
			WHERE keys IS NULL AND NOT moving AND target = ''
			  AND CASE WHEN b.era = $2 THEN begin_lsn > $3 ELSE finished_at IS NULL END)`),
		tables, seen.Era, uint64(seen.Commit))
	return s.pool.SendBatch(ctx, &batch).Close()
}

// OpenBackfills lists the unfinished backfills, oldest first.
func (s *Shard) OpenBackfills(ctx context.Context) ([]Backfill, error) {
	return pg.All[Backfill](ctx, s.own, `
		SELECT id, table_name, keys, target, if_missing, moving, era, begin_lsn, progress, error,
		       CASE WHEN moving THEN held_until > now() ELSE `+unsettledSQL+` END
		FROM {schema}.backfills WHERE finished_at IS NULL ORDER BY id`)
}

// SaveBackfill records how far a backfill has got. A finished one is kept for a week, so that RequestMissing can tell a
// target that is behind that it need not ask again.
func (s *Shard) SaveBackfill(ctx context.Context, b *Backfill, finished bool) error {
	return pg.Exec(ctx, s.own, `
		WITH expired AS (DELETE FROM {schema}.backfills WHERE $5 AND finished_at < now() - interval '7 days')
		UPDATE {schema}.backfills
		SET era = $2, begin_lsn = $3, progress = $4, error = '', finished_at = CASE WHEN $5 THEN now() END
		WHERE id = $1 AND finished_at IS NULL`, b.ID, b.Era, uint64(b.BeginLSN), b.Cursor, finished)
}

// FailBackfill records why a backfill's last attempt failed. It stays in the queue.
func (s *Shard) FailBackfill(ctx context.Context, id int64, cause error) error {
	return pg.Exec(ctx, s.own, `
		UPDATE {schema}.backfills SET error = $2 WHERE id = $1 AND error <> $2`,
		id, pg.WithoutSubstitutes(cause.Error()))
}

// BackfilledSince tells whether a backfill, other than a move's, is running now or has finished since a time on the
// shard's clock.
func (s *Shard) BackfilledSince(ctx context.Context, since time.Time) (bool, error) {
	return pg.Value[bool](ctx, s.own, `
		SELECT EXISTS (SELECT FROM {schema}.backfills WHERE coalesce(finished_at >= $1, era > 0) AND NOT moving)`,
		since)
}

// CountBackfills counts a table's unfinished backfills that are for every target. It also tells whether one of them
// has yet to begin and covers the shard keys, where no keys means the whole table. A backfill reads no row before its
// era is saved, so such a one will publish the rows as they are now or later.
func (s *Shard) CountBackfills(ctx context.Context, table string, keys []string) (open int, covered bool, err error) {
	if slices.ContainsFunc(keys, pg.HasSubstitute) {
		keys = nil // as RequestBackfills does
	}
	err = s.own.QueryRow(ctx, `
		SELECT count(*), count(*) FILTER (WHERE era = 0 AND (keys IS NULL OR $3 AND keys @> $2::text[])) > 0
		FROM {schema}.backfills
		WHERE finished_at IS NULL AND table_name = $1 AND target = '' AND NOT if_missing AND NOT moving`,
		table, keys, len(keys) > 0).Scan(&open, &covered)
	return open, covered, err
}
