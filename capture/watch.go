package capture

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// errTooLarge means that the rows of one read have to be read in smaller batches.
var errTooLarge = errors.New("the rows are too large to read at once")

// keyedRead says what readByKey reads. table has the shape's columns.
type keyedRead struct {
	shape    *source.Shape
	table    *schema.Table
	maxBytes int
}

// watch follows what the stream publishes for some rows, from before they are read until it reaches their marker.
//
// Each value of such a row at the marker is then known: it is the last that the stream has sent, or else the one that
// was read. So a row can be published however often it changes, and its record never undoes a change.
//
// Once a watch is set in the session, only the stream's goroutine uses it.
type watch struct {
	keyedRead
	rows map[string]*watchedRow
	size int
	// err is set if the rows must be read again.
	err      error
	identity []byte
}

type watchedRow struct {
	// state is nil if the row is absent. It has the value unchanged for each one that has yet to be learnt.
	state schema.Tuple
	// changed is set if state comes from the stream, and replaced if the row may be another than the one that was read.
	changed, replaced bool
	lossy             bool
}

// unknown tells whether a value is missing. That happens if another row took this identity by an update.
func (r *watchedRow) unknown() bool { return slices.ContainsFunc(r.state, isUnchanged) }

// fill takes the values that are missing from an earlier state of the row.
func (r *watchedRow) fill(earlier schema.Tuple) {
	for i := range r.state {
		if earlier != nil && isUnchanged(r.state[i]) {
			r.state[i] = earlier[i]
		}
	}
}

func (w *watch) find(row schema.Tuple) *watchedRow {
	if row == nil {
		return nil
	}
	w.identity = w.table.AppendTupleIdentity(w.identity[:0], row)
	return w.rows[string(w.identity)]
}

// touch notes a change. Either row may be nil. omitted has the places of the values that after lacks.
func (w *watch) touch(r *relation, before, after schema.Tuple, omitted []int) {
	if w == nil || w.err != nil || w.shape.Name != r.shape.Name || w.shape.Tenant() != r.shape.Tenant() {
		return
	}
	if r.table.RowVersion() != w.table.RowVersion() {
		w.err = source.ErrReadAgain
		return
	}
	old, now := w.find(before), w.find(after)
	if old != nil && old != now {
		w.size -= source.TupleSize(old.state)
		*old = watchedRow{changed: true}
	}
	if now == nil {
		return
	}
	earlier := now.state
	now.state, now.changed, now.replaced = cloneTuple(after), true, now.replaced || old != now
	now.lossy = now.lossy || r.headers.lossy
	for _, i := range omitted {
		now.state[i] = unchanged
	}
	now.fill(earlier)
	w.size += source.TupleSize(now.state) - source.TupleSize(earlier)
	if w.size > w.maxBytes && len(w.rows) > 1 {
		w.err = errTooLarge
	}
}

func cloneTuple(row schema.Tuple) schema.Tuple { return lists.Map(row, bytes.Clone) }

func (w *watch) invalidate(table string) {
	if w != nil && w.shape.Name == table {
		w.err = source.ErrReadAgain
	}
}

// readByKey runs publish in the stream, with the rows as they are at that place in the WAL. It leaves out those that
// the shard does not own. slot is the caller's place in the session for its watch.
func (s *session) readByKey(
	ctx context.Context, slot *atomic.Pointer[watch], read keyedRead, identities []string,
	publish func(*stream, map[string]*watchedRow) error,
) error {
	w := &watch{keyedRead: read, rows: make(map[string]*watchedRow, len(identities))}
	for _, identity := range identities {
		w.rows[identity] = &watchedRow{}
	}
	slot.Store(w)
	defer slot.Store(nil)
	rows, err := s.fetch(ctx, read, identities)
	if err != nil {
		return err
	}
	_, err = s.atMarker(ctx, func(s *stream) error {
		if w.err != nil {
			return w.err
		}
		for identity, row := range rows {
			if latest := w.rows[identity]; latest != nil && latest.changed {
				if !latest.replaced {
					latest.fill(row.state)
				}
				latest.lossy, rows[identity] = latest.lossy || row.lossy, latest
			}
		}
		return publish(s, rows)
	})
	return err
}

// fetch returns, by identity, each row that the shard owns. The watch must be set, since it has to hold every change
// that the query does not see.
func (s *session) fetch(ctx context.Context, read keyedRead, identities []string) (map[string]*watchedRow, error) {
	mustSee := s.invisible.xids()
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// Every later snapshot sees what this one does.
	err := retry.Poll(limited, rereadPause, func() (bool, error) {
		snapshot, err := s.Shard.Snapshot(limited)
		return snapshot.SeesAll(mustSee), err
	})
	if limited.Err() != nil && ctx.Err() == nil {
		return nil, source.ErrReadAgain
	}
	if err != nil {
		return nil, err
	}
	limited, cancel = context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := s.Shard.RequireReadable(limited, read.shape); err != nil {
		return nil, err
	}
	// Ownership cannot change before the rows are published, since a cutover waits for them.
	owned, err := s.Shard.OwnedIdentities(limited, read.shape, read.table, identities)
	if err != nil || len(owned) == 0 {
		return nil, err
	}
	rows, size := make(map[string]*watchedRow, len(owned)), 0
	for _, identity := range owned {
		rows[identity] = &watchedRow{}
	}
	tooLarge := func() bool { return size > read.maxBytes && len(owned) > 1 }
	err = s.Shard.FetchLossyRows(limited, read.shape, read.table, owned, func(row schema.Tuple, lossy bool) {
		size += source.TupleSize(row)
		if !tooLarge() {
			rows[string(read.table.AppendTupleIdentity(nil, row))] = &watchedRow{state: cloneTuple(row), lossy: lossy}
		}
	})
	if err == nil && tooLarge() {
		err = errTooLarge
	}
	return rows, err
}
