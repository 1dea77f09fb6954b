package capture

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/schema"
)

// Without REPLICA IDENTITY FULL, an update or delete carries at most the old key, and an update omits the TOAST values
// that it did not change. This file makes records of those. It never queries the shard.
//
// An update that omits a captured value is published at once, as a partial record. A view that does not use the value
// applies that, so an index has every change in its place, whatever becomes of reading the value. The other views
// ignore it, and wait for the whole row: see completion.go.

// sendsKeysOnly tells whether the relation's old rows have no more than a replica identity, which includes all of the
// key columns. That is a fact about this place in the WAL, whatever the configuration or the catalogue say now.
func (r *relation) sendsKeysOnly() bool {
	const partOfKey = 1
	return r.message.ReplicaIdentity != 'f' &&
		!slices.ContainsFunc(r.message.Columns, func(c *pglogrepl.RelationMessageColumn) bool {
			return r.shape.IsKey(c.Name) && c.Flags&partOfKey == 0
		})
}

// becomeKeyOnly is for a relation that sends only keys although its table should send whole old rows, as a new
// partition does until capture alters it. That waits for an update or delete, because an index pays for each KeyOnly
// table with a second B-tree.
func (s *stream) becomeKeyOnly(ctx context.Context, r *relation) (err error) {
	if r.table, err = r.table.WithKeyOnly(); err != nil {
		return err
	}
	r.headers.schema = []byte(r.table.Version())
	return s.schemas.declare(ctx, r.table)
}

// keyOnlyTuples is stream.tuples for an update or delete of a KeyOnly table. before has only the key columns. It sets
// s.omitted to the places of the values that after lacks, which are NULL there.
func (s *stream) keyOnlyTuples(r *relation) (before, after schema.Tuple, known bool) {
	m, identity := &s.message, r.table.Identity()
	// Postgres sends an update's old key only if the key changed or is itself a TOAST value.
	oldKey := m.key
	if len(oldKey) == 0 {
		oldKey = m.new
	}
	if len(oldKey) != r.width {
		return nil, nil, false
	}
	s.before = append(s.before[:0], r.tenant...)
	for _, place := range r.places {
		var value []byte
		if slices.Contains(identity, len(s.before)) {
			value = oldKey[place]
		}
		s.before = append(s.before, value)
	}
	r.table.Rescale(s.before)
	if slices.ContainsFunc(s.before, isUnchanged) || !r.table.HasIdentity(s.before) {
		return nil, nil, false
	}
	if len(m.new) == 0 {
		return s.before, nil, true
	}
	if s.after, known = r.pick(s.after[:0], m.new, s.before); !known {
		return nil, nil, false
	}
	for i, place := range r.places {
		if at := len(r.tenant) + i; isUnchanged(m.new[place]) && !slices.Contains(identity, at) {
			s.omitted = append(s.omitted, at)
		}
	}
	// No query finds a row by a lossy key, so only a backfill can bring its values.
	return s.before, s.after, len(s.omitted) == 0 || !s.lossyKey
}

// omission is one set of a relation's columns that updates have omitted.
type omission struct {
	places []int
	// names has the columns' present and former names, and header that list as JSON.
	names  []string
	header []byte
}

// omission describes the columns at some places. It keeps the last result, since the next update is likely to match.
func (r *relation) omission(places []int) *omission {
	if r.omitted == nil || !slices.Equal(r.omitted.places, places) {
		r.omitted = &omission{places: slices.Clone(places)}
		for _, i := range places {
			r.omitted.names = append(r.omitted.names, r.table.Columns[i].Names()...)
		}
		r.omitted.header, _ = json.Marshal(r.omitted.names) // only strings
	}
	return r.omitted
}

// partialUpdate publishes an update that omits values, and has its row completed.
func (s *stream) partialUpdate(ctx context.Context, r *relation, before, after schema.Tuple) error {
	omitted := r.omission(s.omitted)
	r.headers.omitted = omitted.header
	defer func() { r.headers.omitted, r.headers.backfill = nil, nil }()
	if !sameIdentity(r.table, before, after) {
		if err := s.change(ctx, r, schema.Delete, before, nil); err != nil {
			return err
		}
		before = nil
	}
	// A consumer that knows nothing of partial records ignores this one, as a row of a backfill that has not begun.
	r.headers.backfill = noBackfill
	if err := s.change(ctx, r, schema.Read, before, after); err != nil {
		return err
	}
	s.scratch = r.table.AppendTupleIdentity(s.scratch[:0], after)
	if queue := s.incomplete.add(r.shape, omitted, s.scratch, s.position.Commit); queue != nil {
		return s.abandon(ctx, queue, "too many updated rows wait to be read")
	}
	return nil
}

var noBackfill = []byte("0")
