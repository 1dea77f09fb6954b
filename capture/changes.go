package capture

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// row publishes the insert, update or delete in s.message.
func (s *stream) row(ctx context.Context, kind pglogrepl.MessageType) error {
	r, err := s.relation(ctx, s.message.relation)
	switch {
	case err != nil:
		return err
	case r == nil:
		return errProtocol
	case r.signals && kind == pglogrepl.MessageTypeInsert && len(s.message.new) == 1:
		return s.signal(ctx, s.message.new[0])
	case r.name == "" || s.skipping:
		return nil
	}
	s.uncounted++
	before, after, known := s.tuples(r, kind)
	if !known {
		return s.gap(r.name)
	}
	if w := s.window.Load(); w != nil && w.table == r.name {
		w.touch(r.table, before, after)
	}
	switch {
	case before == nil:
		return s.change(r, schema.Create, nil, after)
	case after == nil:
		return s.change(r, schema.Delete, before, nil)
	case sameIdentity(r.table, before, after):
		return s.change(r, schema.Update, before, after)
	}
	if err := s.change(r, schema.Delete, before, nil); err != nil {
		return err
	}
	return s.change(r, schema.Create, nil, after)
}

// tuples picks the captured columns. They are not known if the message lacks the old row or the key.
func (s *stream) tuples(r *relation, kind pglogrepl.MessageType) (before, after schema.Tuple, known bool) {
	m := &s.message
	if r.table == nil {
		return nil, nil, false
	}
	if kind != pglogrepl.MessageTypeInsert {
		if s.before, known = r.pick(s.before[:0], m.old, nil); !known {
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
		if !bytes.Equal(a[i], b[i]) {
			return false
		}
	}
	return true
}

func (s *stream) change(r *relation, op schema.Op, before, after schema.Tuple) error {
	row := after
	if after == nil {
		row = before
	}
	if err := checkSize(r.table, row); err != nil {
		return err
	}
	s.scratch = r.table.AppendChange(s.scratch[:0], op, before, after, s.origin)
	err := s.record(r.headers, r.table.RecordKey(row), s.scratch)
	if cap(s.scratch) > pieceBytes {
		s.scratch = nil
	}
	return err
}

// badRow is a row that cannot be published until an operator acts.
type badRow string

func (b badRow) Error() string { return string(b) }

func checkSize(table *schema.Table, row schema.Tuple) error {
	if key := table.RecordKey(row); len(key) > maxKeyBytes {
		return badRow(fmt.Sprintf("table %s, key %.200s: column %q holds %d bytes, above the limit of %d KiB for a shard key: give the table another shard_key",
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

// gap stands in for a change that cannot be published. One is enough until a backfill begins.
func (s *stream) gap(table string) error {
	if s.gaps[table] {
		return nil
	}
	s.gaps[table] = true
	s.Log.Warn().Str("table", table).Msg("a change came without its old row or its key; the table will be backfilled")
	return s.control(schema.Control{Gap: &schema.Gap{Table: table, Rows: true}})
}

// truncate gives each relation its own part, whether or not it is captured.
func (s *stream) truncate(oids []uint32) error {
	if s.skipping {
		return nil
	}
	var done []string
	for part, oid := range oids {
		r := s.relations[oid]
		if r == nil || r.name == "" || slices.Contains(done, r.name) {
			continue
		}
		done, s.position.Part = append(done, r.name), uint64(part)
		s.voidWindow(r.name)
		shape := s.catalogue.shape(r.name)
		partial := slices.ContainsFunc(shape.Leaves, func(leaf source.Leaf) bool { return !slices.Contains(oids, leaf.OID) })
		// Targets do not know which partition a row was in, so only a backfill can remove one partition's rows.
		control := schema.Control{Truncate: &schema.Truncate{Table: r.name}}
		if partial {
			control = schema.Control{Gap: &schema.Gap{Table: r.name, Rows: true}}
		}
		if err := s.control(control); err != nil {
			return err
		}
	}
	return nil
}
