package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// A sweep scans the entries once for each source. Sweeps are rare, and an index for them would slow every write.

// sweptSQL is a condition on an entry. It takes sweptArgs.
const sweptSQL = `$1 IN (source, '') AND part < $2
	AND version < ($3::bigint[])[coalesce(($4::jsonb ->> shard_key)::int, 0) + part + 1]`

// inPagesSQL is another, which takes pageRange.addresses after them.
const inPagesSQL = `ctid >= ($5::text[])[1]::tid AND ctid < ($5::text[])[2]::tid`

func sweptArgs(m managed.MergedSweep, more ...any) []any {
	return append([]any{m.Source, m.Partitions, m.Below, m.Starts}, more...)
}

// queueSweeps is for the sweeps of TRUNCATE, which share a transaction with the rest of their batch.
func (ix *Index) queueSweeps(statements *pgx.Batch, sweeps []sink.Sweep) {
	ix.queueSweepsIn(statements, sweeps, allPages)
}

func (ix *Index) queueSweepsIn(statements *pgx.Batch, sweeps []sink.Sweep, pages pageRange) {
	for _, m := range managed.MergeSweeps(sweeps) {
		statements.Queue(`DELETE FROM `+ix.entries+` WHERE `+sweptSQL+` AND `+inPagesSQL,
			sweptArgs(m, pages.addresses())...)
	}
}

// queueRegionSweeps takes sweeps that have the same Regions. It reads the identities that they could cover, and tests
// those here. An entry that takes one of their addresses meanwhile is either too new to be swept, or has moved there
// with a rewrite, and then the scan starts again.
func (ix *Index) queueRegionSweeps(
	ctx context.Context, statements *pgx.Batch, sweeps []sink.Sweep, pages pageRange, file uint32,
) error {
	for _, m := range managed.MergeSweeps(sweeps) {
		var addresses []pgtype.TID
		rows, _ := ix.store.db.Query(ctx, `SELECT ctid, coalesce(long_id, id) FROM `+ix.entries+
			` WHERE `+sweptSQL+` AND `+inPagesSQL, sweptArgs(m, pages.addresses())...)
		for rows.Next() {
			if sweeps[0].Regions.Holds(string(rows.RawValues()[1])) {
				addresses = append(addresses, pgtype.TID{})
				_ = rows.Scan(&addresses[len(addresses)-1], nil) // rows.Err reports it
			}
		}
		if err := rows.Err(); err != nil {
			return err
		}
		// The statement runs even with no addresses, for its lock.
		statements.Queue(`DELETE FROM `+ix.entries+` WHERE `+sweptSQL+`
			AND ctid = ANY ($5) AND pg_relation_filenode($6::text::regclass) = $7`,
			sweptArgs(m, addresses, ix.entries, file)...)
	}
	return nil
}

// stepPages is how many pages of entries one step of a sweep reads, for all sources together. That is 16 MiB.
const stepPages = 2048

// sweepCursor is the range of pages that is left. It is valid while the table has the same file, which a rewrite such
// as VACUUM FULL changes. An entry moves in no other way than by being written, and then no earlier sweep covers it.
type sweepCursor struct {
	file      uint32
	next, end int
}

// queueSweepStep sweeps the next pages of an index's entries.
func (s *Store) queueSweepStep(ctx context.Context, statements, recounts *pgx.Batch, step *sink.SweepStep) error {
	ix, err := s.indexOf(step.View)
	if err != nil {
		return err
	}
	cursor, begun := step.Cursor.(sweepCursor)
	if !begun {
		cursor.file, err = pg.Value[uint32](ctx, s.db, `SELECT pg_relation_filenode($1::text::regclass)`, ix.entries)
		if err != nil {
			return err
		}
	}
	groups, scans := managed.ByRegions(step.Sweeps), 0
	for _, group := range groups {
		scans += len(lists.Group(group, func(s sink.Sweep) string { return s.Source }))
	}
	pages := pageRange{cursor.next, cursor.next + max(1, stepPages/scans)}
	// The first step's batch can write entries that are to be swept. A sweep of regions reads before its batch is sent,
	// and would miss them, so it begins with the second step.
	if !begun && slices.ContainsFunc(step.Sweeps, func(s sink.Sweep) bool { return len(s.Regions) > 0 }) {
		pages, groups = pageRange{}, nil
	}
	for _, group := range groups {
		if len(group[0].Regions) == 0 {
			ix.queueSweepsIn(statements, group, pages)
		} else if err := ix.queueRegionSweeps(ctx, statements, group, pages, cursor.file); err != nil {
			return err
		}
	}
	// The sweep's lock keeps the file as it is until the commit.
	statements.Queue(`SELECT pg_relation_filenode($1::text::regclass),
		pg_relation_size($1::text::regclass) / current_setting('block_size')::int`, ix.entries).
		QueryRow(func(row pgx.Row) error {
			var now sweepCursor
			err := row.Scan(&now.file, &now.end)
			switch {
			case now.file != cursor.file:
			case pages.from == 0:
				now.next = pages.to
			default:
				now.next, now.end = pages.to, cursor.end
			}
			step.Cursor, step.Done = now, now.next >= now.end
			return err
		})
	if ix.Unique {
		ix.queueRecount(recounts, &columns{}, true)
	}
	return nil
}

// pageRange is some pages of a table, not including the last.
type pageRange struct{ from, to int }

var allPages = pageRange{0, 1<<32 - 1}

// addresses gives the range as two values of type tid.
func (r pageRange) addresses() []string {
	return []string{fmt.Sprintf("(%d,0)", r.from), fmt.Sprintf("(%d,0)", r.to)}
}
