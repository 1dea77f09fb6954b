package capture

import (
	"context"
	"iter"

	"github.com/shardstream/shardstream/schema"
)

// An enum's label that is added, used and renamed between two surveys looks in the catalogue like one that was only
// added, which needs no backfill. Only the stream shows the difference, so it checks each label that it publishes.

// enumColumn is a column of a relation that holds an enum, or an array of one.
type enumColumn struct {
	// place is its index in the relation's tuples, and number its attnum.
	place  int
	number int16
	array  bool
	// checked has the labels that need no further check. If the catalogue has one, then a survey finds its renaming.
	// If not, its gap has been queued, and that has the relation bound again.
	checked map[string]bool
}

// enumColumns lists the relation's enums. One that has another type in the catalogue is left out: it has a gap.
func (r *relation) enumColumns() (enums []enumColumn) {
	for i, place := range r.places {
		sent := r.message.Columns[place]
		if known := r.shape.Column(sent.Name); known != nil && len(known.Labels) > 0 && known.TypeOID == sent.DataType {
			enums = append(enums, enumColumn{len(r.tenant) + i, known.Number, known.Type.Array, map[string]bool{}})
		}
	}
	return enums
}

// labels yields the labels in one of the column's values.
func (e *enumColumn) labels(value []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if e.array {
			schema.TextElements(value)(yield)
		} else if value != nil {
			yield(value)
		}
	}
}

// checkLabels runs after a row has been published, and publishes a gap if it has a label that has been renamed since.
func (s *stream) checkLabels(ctx context.Context, r *relation, row schema.Tuple) error {
	for i := range r.enums {
		e := &r.enums[i]
		if row == nil || !e.array && e.checked[string(row[e.place])] {
			continue
		}
		if err := s.checkValue(ctx, r, e, row[e.place]); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) checkValue(ctx context.Context, r *relation, e *enumColumn, value []byte) error {
	for label := range e.labels(value) {
		if e.checked[string(label)] {
			continue
		}
		e.checked[string(label)] = true
		if err := s.checkLabel(ctx, r, e, string(label)); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) checkLabel(ctx context.Context, r *relation, e *enumColumn, label string) error {
	if xid, known := r.shape.ColumnByNumber(e.number).LabelWritten(label); known && precedes(xid, s.xid) {
		return nil
	}
	if err := s.catchUpCatalogue(ctx); err != nil {
		return err
	}
	shape := s.catalogue.owner(r.message.RelationID)
	if shape == nil || !shape.ColumnByNumber(e.number).Captured() {
		return nil // the survey has found a gap that covers it
	}
	column := shape.ColumnByNumber(e.number)
	if xid, known := column.LabelWritten(label); known {
		// A label that was written no earlier than the row may have taken the name of the one that the row has. An ID
		// that seems to lie in the future is from before a wraparound.
		snapshot, err := s.Shard.Snapshot(ctx)
		if err != nil || precedes(xid, s.xid) || !snapshot.Sees(xid) {
			return err
		}
	}
	err := s.publishGap(ctx, shape, schema.Gap{Columns: append([]string{column.Name}, column.Former...)})
	if err != nil || !shape.IsKey(column.Name) {
		return err
	}
	return s.gap(ctx, shape, "a label in its key was renamed")
}

// precedes compares two transaction IDs, modulo 2^32 as Postgres does.
func precedes(a, b uint32) bool { return int32(b-a) > 0 }
