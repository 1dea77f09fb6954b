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

// A table with a virtual column cannot have REPLICA IDENTITY FULL. Its updates and deletes come with the old key
// at most, and an update comes without the large values that it left alone.

// rereadTimeout keeps a lock on the table from holding up the stream. A backfill takes over from there.
const rereadTimeout = time.Second

// sendsKeysOnly tells whether the relation is such a table, and its old keys hold the whole identity.
func sendsKeysOnly(message *pglogrepl.RelationMessage, shape *source.Shape) bool {
	const partOfKey = 1
	return shape.KeyOnly() && message.ReplicaIdentity != 'f' && !slices.ContainsFunc(message.Columns, func(c *pglogrepl.RelationMessageColumn) bool {
		return shape.IsKey(c.Name) && c.Flags&partOfKey == 0
	})
}

// keyOnlyTuples is tuples for an update or delete of such a table. after is nil if the row has since gone.
func (s *stream) keyOnlyTuples(ctx context.Context, r *relation) (before, after schema.Tuple, known bool) {
	m := &s.message
	// The old key is sent only if it changed or is itself a large value.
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
	if after, known = r.pick(nil, m.new, missing); !known || !slices.ContainsFunc(after, isUnchanged) {
		return before, after, known
	}
	switch found, err := s.readUnchanged(ctx, r, after); {
	case err != nil:
		return nil, nil, false
	case found:
		return before, after, true
	case sameIdentity(r.table, before, after):
		return nil, nil, true // the change that removed it is still to come
	}
	return before, nil, true
}

// readUnchanged fills in the values that an update left alone from the row as it is now.
// If they have changed since, that change follows in the stream, so the targets still end on the row's last state.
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
	err = s.Shard.FetchRows(ctx, shape, r.table, []string{string(r.table.AppendTupleIdentity(nil, row))}, func(now schema.Tuple) {
		found = true
		for i, value := range row {
			if isUnchanged(value) {
				row[i] = bytes.Clone(now[i])
			}
		}
	})
	return found, err
}
