package capture

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A Relation message lists a table's columns as they were at its place in the WAL. The catalogue has them as they are
// now, perhaps several migrations later. This file matches the two, which it can only do by name.

// textTypes are the types that a column can leave with no change to its values.
var textTypes = map[uint32]schema.Type{
	pgtype.TextOID: {Name: "text"}, pgtype.TextArrayOID: {Name: "text", Array: true},
	pgtype.VarcharOID: {Name: "varchar"}, pgtype.VarcharArrayOID: {Name: "varchar", Array: true},
}

// differing lists the message's columns that the shape lacks, or has with another type or in another order. If there
// are any, it adds the captured columns that the message lacks. Columns that were merely added since are no difference.
func differing(message *pglogrepl.RelationMessage, shape *source.Shape) []string {
	names, absent := reordered(message, shape), shape.CapturedNames()
	for _, sent := range message.Columns {
		switch known := shape.Column(sent.Name); {
		case known == nil:
			names = append(names, sent.Name)
		case known.TypeOID != sent.DataType && !source.PrintAlike(known.Type, textTypes[sent.DataType]):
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
	if err != nil {
		return nil, err
	}
	var columns []schema.Column
	r.places = slices.DeleteFunc(r.places, func(place int) bool {
		sent := message.Columns[place]
		resolved, known := s.typeOf(sent, types, shape)
		if known {
			columns = append(columns, schema.Column{Name: sent.Name, Type: resolved})
		}
		return !known
	})
	return columns, nil
}

// sentType is a type as a Relation message names it.
type sentType struct {
	oid      uint32
	modifier int32
}

// typeOf resolves a column's type, which may have been dropped since. If nothing here remembers it, the column has to
// be left out of the rows: targets would widen their own columns to fit a guess, and never narrow them again. The
// column then differs from the shape's, so describe has published a gap for it.
func (s *stream) typeOf(
	sent *pglogrepl.RelationMessageColumn, types source.Types, shape *source.Shape,
) (resolved schema.Type, known bool) {
	key := sentType{sent.DataType, sent.TypeModifier}
	if types.Has(key.oid) {
		s.types[key], _ = types.Resolve(key.oid, key.modifier)
	} else if column := shape.Column(sent.Name); column != nil && column.TypeOID == key.oid {
		s.types[key] = column.Type
	}
	resolved, known = s.types[key]
	return resolved, known
}
