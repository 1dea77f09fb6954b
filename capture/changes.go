package capture

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// row publishes the insert, update or delete in s.message. An update that changes the row's identity becomes a delete
// and an insert, since the two identities may belong in different partitions.
func (s *stream) row(ctx context.Context, kind pglogrepl.MessageType) error {
	r, err := s.relation(ctx, s.message.relation)
	if err == nil && r != nil && s.decoder != nil {
		err = s.decodeRow(ctx, r)
	}
	switch {
	case err != nil:
		return err
	case r == nil:
		return errProtocol
	case r.signals && kind == pglogrepl.MessageTypeInsert && len(s.message.new) == 1:
		return s.signal(ctx, s.message.new[0])
	case r.shape == nil || s.skipping:
		return nil
	}
	s.uncounted++
	if kind == pglogrepl.MessageTypeDelete {
		moving, err := s.mayBeMovingRows(ctx, r)
		if err != nil {
			return err
		}
		if moving {
			return s.withholdDelete(ctx, r)
		}
	}
	if kind != pglogrepl.MessageTypeInsert && r.keysOnly && !r.table.KeyOnly {
		if err := s.becomeKeyOnly(ctx, r); err != nil {
			return err
		}
	}
	before, after, known := s.tuples(r, kind)
	if !known {
		return s.leafGap(ctx, r.shape, []uint32{r.message.RelationID}, false,
			"a change came without its old row or its key")
	}
	if w := s.window.Load(); w.covers(r.shape) {
		w.touch(r.table, before, after)
	}
	s.repairing.Load().touch(r, before, after, s.omitted)
	s.completing.Load().touch(r, before, after, s.omitted)
	switch {
	case len(s.omitted) > 0:
		return s.partialUpdate(ctx, r, before, after)
	case before == nil:
		return s.change(ctx, r, schema.Create, nil, after)
	case after == nil:
		return s.change(ctx, r, schema.Delete, before, nil)
	case sameIdentity(r.table, before, after):
		return s.change(ctx, r, schema.Update, before, after)
	}
	if err := s.change(ctx, r, schema.Delete, before, nil); err != nil {
		return err
	}
	return s.change(ctx, r, schema.Create, nil, after)
}

// tuples returns the captured columns of the old and the new row. known is false if the message lacks the old row or
// the key, so that the change cannot be published.
func (s *stream) tuples(r *relation, kind pglogrepl.MessageType) (before, after schema.Tuple, known bool) {
	m := &s.message
	s.omitted = s.omitted[:0]
	if r.table == nil {
		return nil, nil, false
	}
	if r.table.KeyOnly && kind != pglogrepl.MessageTypeInsert {
		return s.keyOnlyTuples(r)
	}
	if kind != pglogrepl.MessageTypeInsert {
		s.before, known = r.pick(s.before[:0], m.old, nil)
		if !known {
			return nil, nil, false
		}
		before = s.before
	}
	if kind != pglogrepl.MessageTypeDelete {
		s.after, known = r.pick(s.after[:0], m.new, before)
		after = s.after
	}
	return before, after, known
}

func sameIdentity(table *schema.Table, a, b schema.Tuple) bool {
	for _, i := range table.Identity() {
		if !bytes.Equal(a[i], b[i]) || (a[i] == nil) != (b[i] == nil) {
			return false
		}
	}
	return true
}

func (s *stream) change(ctx context.Context, r *relation, op schema.Op, before, after schema.Tuple) error {
	row := after
	if after == nil {
		row = before
	}
	key := r.table.RecordKey(row)
	if err := checkSize(r.table, key, row); err != nil {
		return err
	}
	s.scratch = r.table.AppendChange(s.scratch[:0], op, before, after, s.origin)
	err := s.record(r.headers, key, s.scratch)
	if err == nil && r.enums != nil {
		err = s.checkLabels(ctx, r, after)
	}
	if cap(s.scratch) > pieceBytes {
		s.scratch = nil
	}
	if err != nil {
		return err
	}
	if after == nil {
		op = schema.Delete
	}
	return s.note(ctx, r.table, op, row)
}

// badRow is the error for a row that cannot be published. It stops the shard's capture until an operator acts.
type badRow string

func (b badRow) Error() string { return string(b) }

func checkSize(table *schema.Table, key []byte, row schema.Tuple) error {
	if len(key) > maxKeyBytes {
		return badRow(fmt.Sprintf("table %s, key %.200s: column %q holds %d bytes, above the limit of %d KiB for a "+
			"shard key: give the table another shard_key",
			table.Name, table.AppendTupleIdentity(nil, row), table.ShardKey, len(key), maxKeyBytes>>10))
	}
	size := source.TupleSize(row)
	if size <= schema.MaxRowBytes {
		return nil
	}
	largest := 0
	for i := range row {
		if len(row[i]) > len(row[largest]) {
			largest = i
		}
	}
	return badRow(fmt.Sprintf("table %s, key %.200s: column %q makes the row %d bytes, above the limit of %d MiB: "+
		"add the column to the table's exclude list, and run `shardstream setup`",
		table.Name, table.AppendTupleIdentity(nil, row), table.Columns[largest].Name, size, schema.MaxRowBytes>>20))
}

// gap publishes a gap in place of a change that cannot be published. One gap covers all further changes of the relation
// until a backfill of its table begins.
func (s *stream) gap(ctx context.Context, shape *source.Shape, cause string) error {
	if !s.gaps.add(shape.Name, openGap{oid: shape.OID}) {
		return nil
	}
	s.Log.Warn().Str("table", shape.Label()).Msg(cause + "; it will be backfilled")
	return s.publishGap(ctx, shape, schema.Gap{Rows: true})
}

// publishGap publishes a gap in a relation at this point in the stream, which marks targets incomplete at once.
//
// Targets request a backfill by themselves only if they lack rows of a whole table. Any other gap is also stored on
// the shard, together with its backfill. That copy survives a crash, but comes later in the WAL.
func (s *stream) publishGap(ctx context.Context, shape *source.Shape, gap schema.Gap) error {
	gap.Table, gap.Keys = shape.Name, tenantKeys(shape)
	if !gap.Rows || gap.Keys != nil {
		if err := s.catalogue.report(ctx, shape, gap); err != nil {
			return err
		}
	}
	return s.control(schema.Control{Gap: &gap})
}

// truncate publishes a TRUNCATE. A record's part is its relation's index in the message, counting those that are not
// captured, so that positions do not depend on the configuration.
func (s *stream) truncate(ctx context.Context, oids []uint32) error {
	if s.skipping {
		return nil
	}
	done := map[uint32]bool{}
	for part, oid := range oids {
		r, err := s.relation(ctx, oid)
		if err != nil {
			return err
		}
		if r == nil || r.shape == nil || done[r.shape.OID] {
			continue
		}
		// Prefer the catalogue's shape: the table may have gained partitions since this relation was described.
		shape := cmp.Or(s.catalogue.owner(oid), r.shape)
		done[shape.OID], s.position.Part = true, uint64(part)
		s.invalidateWindow(shape.Name)
		// A truncate record empties a whole table. The rows of one partition, or of one tenant's schema, can only be
		// removed by a backfill's sweep.
		emptied := lists.Filter(shape.Leaves, func(leaf source.Leaf) bool { return slices.Contains(oids, leaf.OID) })
		if shape.Kind == schema.PerSchema || len(emptied) < len(shape.Leaves) {
			err = s.leafGap(ctx, shape, oids, true, "a part of the table was truncated")
		} else {
			err = s.control(schema.Control{Truncate: &schema.Truncate{Table: shape.Name}})
		}
		if err != nil {
			return err
		}
		s.notes.Emptied(shape.Name, emptiedPart(shape, emptied))
	}
	return nil
}
