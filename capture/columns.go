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

// A Relation message names the columns of its time, and the catalogue those of now. This file matches the two.

// differing lists the message's columns that the shape lacks or has with another type or place, and if there
// are any, also those that the message lacks.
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

// misplaced lists the names that are out of the shape's order, so that other columns bore them at the time.
// An attached partition has an order of its own.
func reordered(message *pglogrepl.RelationMessage, shape *source.Shape) (names []string) {
	if !slices.ContainsFunc(shape.Leaves, func(leaf source.Leaf) bool { return leaf.OID == message.RelationID && leaf.CreatedInPlace }) {
		return nil
	}
	var sent []*source.Column
	for _, column := range message.Columns {
		if known := shape.Column(column.Name); known != nil {
			sent = append(sent, known)
		}
	}
	for i, c := range slices.SortedFunc(slices.Values(sent), func(a, b *source.Column) int { return cmp.Compare(a.Number, b.Number) }) {
		if sent[i] != c {
			names = append(names, c.Name)
		}
	}
	return names
}

// columns lists what is captured of a message, in the table's order, which a partition need not share.
func (s *stream) columns(ctx context.Context, r *relation, message *pglogrepl.RelationMessage, shape *source.Shape) ([]schema.Column, error) {
	moved := reordered(message, shape)
	var oids []uint32
	for place, sent := range message.Columns {
		known := shape.Column(sent.Name)
		// A name that the catalogue no longer has in its place could be one that an excluded column bore for a while.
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
