package capture

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

// A reread is a job that reads rows by key where a backfill scans, and publishes each row's absence where a backfill
// sweeps. It costs the shard and the target only those rows.
//
// Each record says what the row is at the marker's place in the WAL, even if it has changed since the query: see watch.
// Leaving such a row out, as a chunk does, would not do: a target skips an update that changes none of its columns, so
// a busy row would never be repaired.

var rowsReread = telemetry.Counter("reread_rows_total", "Rows read again by key, to repair a target.", "shard")

// reread works until the job's rows are published or the deadline has passed.
func (j *job) reread(ctx context.Context, until time.Time) error {
	s, batchRows := j.session, j.scanner.MaxRows
	for len(j.Cursor.Rereads) > 0 {
		if time.Now().After(until) {
			return nil
		}
		shape, batch, rest := j.nextRereads(batchRows)
		var err error
		// A relation that is absent or cannot be captured gets a backfill when that changes.
		if shape != nil && shape.OID != 0 && shape.Problem == "" {
			err = j.publishRereads(ctx, shape, batch)
		}
		switch {
		case err == nil:
			j.Cursor.Rereads, j.stuckSince = rest, time.Time{}
		case errors.Is(err, errTooLarge):
			batchRows, err = max(1, len(batch)/2), nil
		case errors.Is(err, source.ErrShapeChanged):
			err = errors.Join(s.catalogue.refresh(ctx), retry.Sleep(ctx, rereadPause), j.stuck(ctx, shape, err))
		case errors.Is(err, source.ErrReadAgain):
			err = errors.Join(retry.Sleep(ctx, rereadPause), j.stuck(ctx, shape, err))
		}
		if err != nil {
			return err
		}
	}
	// With no rows left in its cursor, the job would pass for a backfill if it were run again.
	if err := j.save(ctx, true); err != nil {
		return fatal{err}
	}
	return nil
}

// nextRereads splits off up to limit rows that are in one relation. The shape is nil if the shard has none for them.
func (j *job) nextRereads(limit int) (shape *source.Shape, batch, rest []source.Reread) {
	shardKey := func(row source.Reread) []string { return schema.SplitKey(row.Identity)[:1] }
	mayHold := func(shape *source.Shape, row source.Reread) bool {
		return shape.Kind != schema.PerSchema || shape.MayHold(shardKey(row))
	}
	left, relations := j.Cursor.Rereads, j.session.catalogue.current.Load().byTable[j.Table]
	i := slices.IndexFunc(relations, func(r *source.Shape) bool { return mayHold(r, left[0]) })
	if i < 0 {
		return nil, left[:1], left[1:]
	}
	for _, row := range left {
		if len(batch) < limit && mayHold(relations[i], row) {
			batch = append(batch, row)
		} else {
			rest = append(rest, row)
		}
	}
	return relations[i], batch, rest
}

// publishRereads reads some rows of a relation, and publishes them at a marker.
func (j *job) publishRereads(ctx context.Context, shape *source.Shape, batch []source.Reread) error {
	s := j.session
	table, err := j.declare(ctx, shape)
	if err != nil {
		return err
	}
	places := map[string][]string{}
	for _, row := range batch {
		places[row.Identity] = append(places[row.Identity], row.Places...)
	}
	read := keyedRead{shape: shape, table: table, maxBytes: j.scanner.MaxBytes}
	keys := lists.Keys(places)
	return s.readByKey(ctx, &s.repairing, read, keys, func(s *stream, found map[string]*watchedRow) error {
		rows := map[string]schema.Tuple{}
		for identity, row := range found {
			if row.unknown() {
				return source.ErrReadAgain
			}
			rows[identity] = row.state
		}
		return j.publishRows(ctx, s, table, rows, places)
	})
}

// publishRows runs in the stream's goroutine. Absent rows go first: a key such as 1.0 can find the row whose identity
// is 1.00, and a target may store the two under one key.
func (j *job) publishRows(
	ctx context.Context, s *stream, table *schema.Table, rows map[string]schema.Tuple, places map[string][]string,
) error {
	identities, r := lists.Keys(rows), &relation{table: table, headers: headersOf(table, j.ID)}
	slices.SortStableFunc(identities, func(a, b string) int { return len(rows[a]) - len(rows[b]) })
	for _, identity := range identities {
		var key schema.Tuple
		if rows[identity] == nil {
			key = table.KeyTuple(identity)
		}
		r.headers.repair, _ = json.Marshal(schema.Repair{Target: j.Target, Places: places[identity]}) // only strings
		if err := s.change(ctx, r, schema.Read, key, rows[identity]); err != nil {
			return err
		}
	}
	rowsReread.WithLabelValues(s.Shard.Name).Add(float64(len(rows)))
	return nil
}
