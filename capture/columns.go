package capture

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A Relation message lists a table's columns as they were at its place in the WAL. The catalogue has them as they are
// now, perhaps several migrations later. This file matches the two, which it can only do by name.

// differing lists the message's columns that the shape lacks, or has with another type or in another order. If there
// are any, it adds the captured columns that the message lacks. Columns that were merely added since are no difference.
func differing(message *pglogrepl.RelationMessage, shape *source.Shape) []string {
	names, absent := reordered(message, shape), shape.CapturedNames()
	for _, sent := range message.Columns {
		switch known := shape.Column(sent.Name); {
		case known == nil:
			names = append(names, sent.Name)
		case known.TypeOID != sent.DataType:
			names = append(append(names, sent.Name), known.Former...)
		}
		absent = slices.DeleteFunc(absent, func(name string) bool { return name == sent.Name })
	}
	if len(names) == 0 {
		return nil
	}
	return append(names, absent...)
}

// reordered lists the names whose order in the message is not the shape's, which means that they then named other
// columns. It cannot tell for a partition that was attached, since that has a column order of its own.
func reordered(message *pglogrepl.RelationMessage, shape *source.Shape) (names []string) {
	sharesOrder := func(leaf source.Leaf) bool { return leaf.OID == message.RelationID && leaf.CreatedInPlace }
	if !slices.ContainsFunc(shape.Leaves, sharesOrder) {
		return nil
	}
	var sent []*source.Column
	for _, column := range message.Columns {
		if known := shape.Column(column.Name); known != nil {
			sent = append(sent, known)
		}
	}
	byNumber := func(a, b *source.Column) int { return cmp.Compare(a.Number, b.Number) }
	for i, c := range slices.SortedFunc(slices.Values(sent), byNumber) {
		if sent[i] != c {
			names = append(names, c.Name)
		}
	}
	return names
}

// columns returns the message's captured columns and sets r.places. They come in the order of the captured table, which
// can differ from a partition's.
func (s *stream) columns(
	ctx context.Context, r *relation, message *pglogrepl.RelationMessage, shape *source.Shape,
) ([]schema.Column, error) {
	moved := reordered(message, shape)
	var oids []uint32
	for place, sent := range message.Columns {
		known := shape.Column(sent.Name)
		// If the catalogue lacks this name or has it elsewhere, it may have named an excluded column at the time.
		doubtful := known == nil || slices.Contains(moved, sent.Name)
		if (known == nil || known.Captured()) && (!doubtful || !shape.Restricted()) {
			r.places, oids = append(r.places, place), append(oids, sent.DataType)
		}
	}
	number := func(place int) int16 {
		if known := shape.Column(message.Columns[place].Name); known != nil {
			return known.Number
		}
		return math.MaxInt16
	}
	slices.SortStableFunc(r.places, func(a, b int) int { return cmp.Compare(number(a), number(b)) })
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	types, err := s.Shard.ReadTypes(limited, oids)
	columns := make([]schema.Column, len(r.places))
	for i, place := range r.places {
		sent := message.Columns[place]
		columns[i].Name = sent.Name
		columns[i].Type, _ = types.Resolve(sent.DataType, sent.TypeModifier)
	}
	return columns, err
}
