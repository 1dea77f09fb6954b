package conflict

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A step of a scan ends after stepRows rows, or stepTime.
const (
	stepRows = 20000
	stepTime = 100 * time.Millisecond
)

// scan is a pass over a table, which examines every row as if it had been written.
type scan struct {
	Table    string
	Progress source.ScanCursor
}

// versions returns, for each table, a text made of what a scan's result depends on: the placement and the table's keys.
func (w *Worker) versions() map[string]string {
	if placement := w.Placement.Placement(); placement != w.placed {
		w.placed, w.placedSum = placement, sha256.Sum256([]byte(placement.SpecJSON()))
	}
	keys := map[string][]string{}
	for _, shape := range w.Stream.Shapes() {
		if isKeyed(shape) {
			keys[shape.Name] = append(keys[shape.Name], fmt.Sprintf("%q %q", shape.ShardKey, shape.PrimaryKey))
		}
	}
	versions := map[string]string{}
	for table, variants := range keys {
		versions[table] = fmt.Sprintf("%x %s", w.placedSum[:8], strings.Join(lists.Union(variants), ", "))
	}
	return versions
}

// planScans requests a scan of each table that is new or whose version has changed, and forgets the tables that are
// gone.
func (w *Worker) planScans(ctx context.Context) error {
	versions := w.versions()
	if w.planned != nil && maps.Equal(versions, w.planned) {
		return nil
	}
	err := pg.Exec(ctx, w.Notes.db, `
		WITH gone AS (DELETE FROM {schema}.scans WHERE NOT $1::jsonb ? table_name)
		INSERT INTO {schema}.scans AS s (table_name, version) SELECT * FROM jsonb_each_text($1)
		ON CONFLICT (table_name) DO UPDATE SET version = excluded.version, wanted = true, progress = NULL
		WHERE s.version <> excluded.version`, versions)
	if err == nil {
		w.planned, w.queued = versions, true
	}
	return err
}

func (w *Worker) updateScan(ctx context.Context, table, assignments string, args ...any) error {
	return pg.Exec(ctx, w.Notes.db, `UPDATE {schema}.scans SET `+assignments+` WHERE table_name = $1`,
		append([]any{table}, args...)...)
}

func (w *Worker) requestScan(ctx context.Context, table string) error {
	w.queued = true
	return w.updateScan(ctx, table, "wanted = true")
}

// openScans starts the scans that were requested, and lists all that are under way. The one that has waited longest for
// a step comes first.
func (w *Worker) openScans(ctx context.Context) ([]scan, error) {
	return pg.All[scan](ctx, w.Notes.db, `
		WITH started AS (UPDATE {schema}.scans SET wanted = false, progress = '{}' WHERE wanted AND progress IS NULL)
		SELECT table_name, coalesce(progress, '{}') FROM {schema}.scans WHERE wanted OR progress IS NOT NULL
		ORDER BY turn_at, table_name`)
}

// step examines the next rows of a scan and stores its cursor. It returns whether the caller can take another step.
// Rows that a peer could not be asked about are queued for that peer, so a dead one does not block the scan.
func (r *round) step(ctx context.Context, s *scan) (more bool, err error) {
	identities, more, cause := r.readStep(ctx, s)
	if cause != nil {
		r.retryLater(ctx, fmt.Errorf("table %s: %w", s.Table, cause))
		return false, r.updateScan(ctx, s.Table, "turn_at = now()")
	}
	if len(identities) > 0 {
		missed, cause := r.ask(ctx, &batch{kind: written, table: s.Table, peers: r.Notes.peers, items: identities})
		if cause != nil {
			left := entry{Kind: written, Table: s.Table, Items: listOf(identities), Unasked: missed}
			if err := r.Notes.put(ctx, left); err != nil {
				return false, err
			}
		}
	}
	const advance = "progress = CASE WHEN $2 THEN $3::jsonb END, turn_at = now()"
	return more, r.updateScan(ctx, s.Table, advance, more, s.Progress)
}

// readStep reads the next rows and advances the scan's cursor. It returns the identities of those that the placement
// does not put on this shard.
func (r *round) readStep(ctx context.Context, s *scan) (identities []string, more bool, err error) {
	mine, shapes, err := r.relationsToScan(ctx, s.Table)
	if err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	placement, started, rows := r.Placement.Placement(), time.Now(), 0
	scanner := source.Scanner{Shard: mine.shard, Cursor: &s.Progress, MaxRows: stepRows / 2, MaxBytes: maxNoteBytes}
	for advanced := false; ; {
		next := slices.IndexFunc(shapes, func(shape *source.Shape) bool { return !scanner.Done(shape) })
		if next < 0 || rows >= stepRows || advanced && time.Since(started) > stepTime {
			return identities, next >= 0, nil
		}
		shapes = shapes[next:]
		keys, err := narrow(shapes[0])
		if err != nil {
			return nil, false, err
		}
		chunk, err := scanner.Read(ctx, keys.Shape, nil, func(row schema.Tuple) error {
			if !keys.table.IsLocal(row) && !r.belonging.has(placement, mine.shard.Name, keys.table.RecordKey(row)) {
				identities = append(identities, keys.identity(row))
			}
			return nil
		})
		if errors.Is(err, source.ErrReadAgain) {
			continue // in a smaller chunk, or once the table is unlocked
		}
		if err != nil {
			return nil, false, err
		}
		scanner.Advance(chunk)
		advanced, rows = true, rows+chunk.Rows
	}
}

// relationsToScan is side.candidateRelations for this shard. If a peer does not answer, every relation is a candidate.
func (r *round) relationsToScan(ctx context.Context, table string) (mine *side, shapes []*source.Shape, err error) {
	if mine, err = r.self(ctx); err != nil {
		return nil, nil, err
	}
	if len(mine.tenants(table)) == 0 {
		return mine, mine.keyed(table), nil
	}
	others, failed := r.describeEach(ctx, table, r.Notes.peers)
	if failed.cause != nil {
		return mine, mine.keyed(table), nil
	}
	return mine, mine.candidateRelations(table, r.Placement.Placement(), others), nil
}

// scanSmall finishes the scans of small tables.
func (w *Worker) scanSmall(ctx context.Context) error {
	// A scan that was under way may have passed the latest writes already. So finish it, and then run the one that
	// follows it.
	for range 2 {
		scans, err := w.openScans(ctx)
		if err != nil || len(scans) == 0 {
			return err
		}
		tables := lists.Map(scans, func(s scan) string { return s.Table })
		r, finished := w.newRound(tables, nil), false
		for _, s := range scans {
			for more := r.isSmall(ctx, s.Table); more; finished = true {
				if more, err = r.step(ctx, &s); err != nil {
					return err
				}
			}
		}
		if !finished {
			break
		}
	}
	return nil
}

// isSmall returns false if the size cannot be read. The scan's next step reports the error.
func (r *round) isSmall(ctx context.Context, table string) bool {
	mine, shapes, err := r.relationsToScan(ctx, table)
	if err != nil {
		return false
	}
	size, err := mine.size(ctx, shapes)
	return err == nil && size <= smallBytes
}
