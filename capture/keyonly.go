package capture

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A published table with a virtual generated column cannot have REPLICA IDENTITY FULL. Its updates and deletes carry at
// most the old key, and an update lacks the TOAST values that it did not change. This file makes records of those.

// rereadTimeout keeps a lock on the table from blocking the stream. After it, the change becomes a gap.
const rereadTimeout = time.Second

// sendsKeysOnly tells whether the relation is such a table, and its replica identity includes all of the key columns.
func sendsKeysOnly(message *pglogrepl.RelationMessage, shape *source.Shape) bool {
	const partOfKey = 1
	return shape.KeyOnly() && message.ReplicaIdentity != 'f' &&
		!slices.ContainsFunc(message.Columns, func(c *pglogrepl.RelationMessageColumn) bool {
			return shape.IsKey(c.Name) && c.Flags&partOfKey == 0
		})
}

// keyOnlyTuples is stream.tuples for an update or delete of such a table. before has only the key columns. after is nil
// for a delete, and for an update whose row no longer exists when its TOAST values are read.
func (s *stream) keyOnlyTuples(ctx context.Context, r *relation) (before, after schema.Tuple, known bool) {
	m := &s.message
	// Postgres sends an update's old key only if the key changed or is itself a TOAST value.
	oldKey := m.key
	if len(oldKey) == 0 {
		oldKey = m.new
	}
	missing := slices.Repeat(schema.Tuple{unchanged}, len(r.table.Columns))
	old, known := r.pick(nil, oldKey, missing)
	if !known {
		return nil, nil, false
	}
	before = make(schema.Tuple, len(old))
	for _, i := range r.table.Identity() {
		before[i], missing[i] = old[i], old[i]
	}
	if slices.ContainsFunc(before, isUnchanged) {
		return nil, nil, false
	}
	if len(m.new) == 0 {
		return before, nil, true
	}
	after, known = r.pick(nil, m.new, missing)
	if !known || !slices.ContainsFunc(after, isUnchanged) {
		return before, after, known
	}
	switch found, err := s.readUnchanged(ctx, r, after); {
	case err != nil:
		return nil, nil, false
	case found:
		return before, after, true
	case sameIdentity(r.table, before, after):
		return nil, nil, true // the row is gone, and its delete follows in the stream
	}
	return before, nil, true
}

// readUnchanged queries the current row for the TOAST values that an update did not change. They may be newer than the
// update. If so, the change that wrote them follows in the stream, so targets still end with the row's last state.
func (s *stream) readUnchanged(ctx context.Context, r *relation, row schema.Tuple) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	shape := s.catalogue.owner(r.message.RelationID)
	if shape == nil || version(shape) != r.table.Version() {
		return false, source.ErrShapeChanged
	}
	if err := s.awaitVisible(ctx); err != nil {
		return false, err
	}
	identity := string(r.table.AppendTupleIdentity(nil, row))
	err = s.Shard.FetchRows(ctx, shape, r.table, []string{identity}, func(now schema.Tuple) {
		found = true
		for i, value := range row {
			if isUnchanged(value) {
				row[i] = bytes.Clone(now[i])
			}
		}
	})
	return found, err
}
