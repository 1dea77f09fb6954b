package store

import (
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
)

// stepPages is how many pages of entries one step of a sweep reads, for all sources together. That is 16 MiB.
const stepPages = 2048

// sweepCursor is the range of pages that is left. It is valid while the table has the same file, which a rewrite such
// as VACUUM FULL changes. An entry moves in no other way than by being written, and then no earlier sweep covers it.
type sweepCursor struct {
	file      uint32
	next, end int
}

// queueSweepStep sweeps the next pages of an index's entries.
func (s *Store) queueSweepStep(statements, recounts *pgx.Batch, step *sink.SweepStep) error {
	ix, err := s.indexOf(step.View)
	if err != nil {
		return err
	}
	cursor, _ := step.Cursor.(sweepCursor)
	sources := lists.Group(step.Sweeps, func(s sink.Sweep) string { return s.Source })
	pages := pageRange{cursor.next, cursor.next + max(1, stepPages/len(sources))}
	ix.queueSweepsIn(statements, step.Sweeps, pages)
	// The sweep's lock keeps the file as it is until the commit.
	statements.Queue(`SELECT pg_relation_filenode($1::text::regclass),
		pg_relation_size($1::text::regclass) / current_setting('block_size')::int`, ix.entries).
		QueryRow(func(row pgx.Row) error {
			var now sweepCursor
			err := row.Scan(&now.file, &now.end)
			switch {
			case pages.from == 0:
				now.next = pages.to
			case now.file == cursor.file:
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
