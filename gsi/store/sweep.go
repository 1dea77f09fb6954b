package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// A sweep scans the entries once for each source. Sweeps are rare, and an index for them would slow every write.

// sweptSQL is a condition on an entry. It takes sweptArgs.
const sweptSQL = `$1 IN (source, '') AND part < $2
	AND version < ($3::bigint[])[coalesce(($4::jsonb ->> shard_key)::int, 0) + part + 1]`

func sweptArgs(m managed.MergedSweep, more ...any) []any {
	return append([]any{m.Source, m.Partitions, m.Below, m.Starts}, more...)
}

// queueSweeps is for the sweeps of TRUNCATE, which share a transaction with the rest of their batch.
func (p *part) queueSweeps(statements *pgx.Batch, sweeps []sink.Sweep) {
	p.queueSweepsIn(statements, sweeps, allPages)
}

func (p *part) queueSweepsIn(statements *pgx.Batch, sweeps []sink.Sweep, pages pageRange) {
	for _, m := range managed.MergeSweeps(sweeps) {
		statements.Queue(`DELETE FROM `+p.entries+` WHERE `+sweptSQL+`
			AND ctid >= ($5::text[])[1]::tid AND ctid < ($5::text[])[2]::tid`, sweptArgs(m, pages.addresses())...)
	}
}

// queueRegionSweeps takes sweeps that have Regions. It reads the identities in the pages once for all of them, so that
// a store which has fallen behind catches up, and tests those here. An entry that takes one of their addresses
// meanwhile is either too new to be swept, or has moved there with a rewrite, and then the scan starts again.
func (p *part) queueRegionSweeps(
	ctx context.Context, statements *pgx.Batch, sweeps []sink.Sweep, pages pageRange, file uint32,
) error {
	groups := managed.ByRegions(sweeps)
	all := lists.FlatMap(groups, func(group []sink.Sweep) []schema.Region { return group[0].Regions })
	addresses := make([][]pgtype.TID, len(groups))
	rows, _ := p.store.db.Query(ctx, `SELECT ctid, coalesce(long_id, id) FROM `+p.entries+
		` WHERE ctid >= ($1::text[])[1]::tid AND ctid < ($1::text[])[2]::tid`, pages.addresses())
	for rows.Next() {
		identity := string(rows.RawValues()[1])
		if !schema.Regions(all).Holds(identity) {
			continue
		}
		var address pgtype.TID
		_ = rows.Scan(&address, nil) // rows.Err reports it
		for i, group := range groups {
			if group[0].Regions.Holds(identity) {
				addresses[i] = append(addresses[i], address)
			}
		}
	}
	for i, group := range groups {
		for _, m := range managed.MergeSweeps(group) {
			// The statement runs even with no addresses, for its lock.
			statements.Queue(`DELETE FROM `+p.entries+` WHERE `+sweptSQL+`
				AND ctid = ANY ($5) AND pg_relation_filenode($6::text::regclass) = $7`,
				sweptArgs(m, addresses[i], p.entries, file)...)
		}
	}
	return rows.Err()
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
	p, err := s.partOf(step.View)
	if err != nil {
		return err
	}
	cursor, begun := step.Cursor.(sweepCursor)
	if !begun {
		cursor.file, err = pg.Value[uint32](ctx, s.db, `SELECT pg_relation_filenode($1::text::regclass)`, p.entries)
		if err != nil {
			return err
		}
	}
	hasRegions := func(s sink.Sweep) bool { return len(s.Regions) > 0 }
	narrow, whole := lists.Filter(step.Sweeps, hasRegions), slices.DeleteFunc(slices.Clone(step.Sweeps), hasRegions)
	scans := len(managed.MergeSweeps(whole)) + min(1, len(narrow))
	pages := pageRange{cursor.next, cursor.next + max(1, stepPages/scans)}
	switch {
	case len(narrow) == 0:
	case !begun:
		// The first step's batch can write entries that are to be swept. A sweep of regions reads before its batch is
		// sent, and would miss them, so it begins with the second step.
		pages = pageRange{}
	default:
		if err := p.queueRegionSweeps(ctx, statements, narrow, pages, cursor.file); err != nil {
			return err
		}
	}
	p.queueSweepsIn(statements, whole, pages)
	// The sweep's lock keeps the file as it is until the commit.
	statements.Queue(`SELECT pg_relation_filenode($1::text::regclass),
		pg_relation_size($1::text::regclass) / current_setting('block_size')::int`, p.entries).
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
	return p.queueFullRecount(ctx, recounts)
}

// pageRange is some pages of a table, not including the last.
type pageRange struct{ from, to int }

var allPages = pageRange{0, 1<<32 - 1}

// addresses gives the range as two values of type tid.
func (r pageRange) addresses() []string {
	return []string{fmt.Sprintf("(%d,0)", r.from), fmt.Sprintf("(%d,0)", r.to)}
}
