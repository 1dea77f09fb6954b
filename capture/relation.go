package capture

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// relation is how to read the rows of one table or partition, at this point in the WAL.
type relation struct {
	signals bool
	// name is the captured table that it belongs to, if any. table is nil if it lacks that table's key.
	name    string
	table   *schema.Table
	headers tableHeaders
	// places gives, for each column of table, its place in a message of width values.
	places []int
	width  int
}

// pick takes a TOAST value that an update left alone from the old row, the only one that has it.
func (r *relation) pick(tuple schema.Tuple, values [][]byte, old schema.Tuple) (_ schema.Tuple, known bool) {
	if len(values) != r.width {
		return tuple, false
	}
	for i, place := range r.places {
		value := values[place]
		if isUnchanged(value) {
			if old == nil {
				return tuple, false
			}
			value = old[i]
		}
		tuple = append(tuple, value)
	}
	return tuple, hasIdentity(r.table, tuple)
}

func hasIdentity(table *schema.Table, tuple schema.Tuple) bool {
	for _, i := range table.Identity() {
		if tuple[i] == nil {
			return false
		}
	}
	return true
}

func (s *stream) describe(ctx context.Context, message *pglogrepl.RelationMessage) error {
	r := &relation{width: len(message.Columns)}
	s.relations[message.RelationID] = r
	if message.Namespace == s.Shard.Schema.Name {
		r.signals = message.RelationName == source.SignalsTable
		return nil
	}
	name, shape := s.catalogue.owner(message.RelationID)
	if shape == nil || len(differing(message, shape)) > 0 {
		// The catalogue may be behind, and can only catch up once queries see this transaction.
		if err := s.awaitVisible(ctx); err != nil {
			return err
		}
		if err := s.catalogue.refresh(ctx); err != nil {
			return err
		}
		if name, shape = s.catalogue.owner(message.RelationID); shape == nil {
			return nil // not captured, or dropped or detached since, which a backfill follows
		}
		if err := s.catalogue.outdated(ctx, name, differing(message, shape)); err != nil {
			return err
		}
	}
	r.name = name
	columns, err := s.columns(ctx, r, message, shape)
	if err != nil {
		return err
	}
	if r.table, _ = schema.NewTable(name, columns, shape.PrimaryKey, shape.ShardKey); r.table == nil {
		return nil // its changes become a gap
	}
	r.headers = headersOf(r.table, 0)
	return s.schemas.declare(ctx, r.table)
}

// differing lists the message's columns that the shape lacks or has with another type, and if there
// are any, also those that the message lacks.
func differing(message *pglogrepl.RelationMessage, shape *source.Shape) (names []string) {
	absent := shape.CapturedNames()
	for _, sent := range message.Columns {
		if known := shape.Column(sent.Name); known == nil || known.TypeOID != sent.DataType {
			names = append(names, sent.Name)
		}
		absent = slices.DeleteFunc(absent, func(name string) bool { return name == sent.Name })
	}
	if len(names) == 0 {
		return nil
	}
	return append(names, absent...)
}

// columns lists what is captured of a message, in the table's order, which a partition need not share.
func (s *stream) columns(ctx context.Context, r *relation, message *pglogrepl.RelationMessage, shape *source.Shape) ([]schema.Column, error) {
	exclude := s.Config.Tables[r.name].Exclude
	var oids []uint32
	for place, sent := range message.Columns {
		known := shape.Column(sent.Name)
		// A name that the catalogue no longer has could be one that an excluded column bore for a while.
		if known.Captured() || known == nil && len(exclude) == 0 {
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
	types, err := source.ReadTypes(limited, s.Shard.DB, oids)
	columns := make([]schema.Column, len(r.places))
	for i, place := range r.places {
		sent := message.Columns[place]
		columns[i].Name = sent.Name
		columns[i].Type, _ = types.Resolve(sent.DataType, sent.TypeModifier)
	}
	return columns, err
}

func (s *stream) awaitVisible(ctx context.Context) error {
	for {
		snapshot, err := source.TakeSnapshot(ctx, s.Shard.DB)
		if err != nil || snapshot.Sees(s.xid) {
			return err
		}
		if err := retry.Sleep(ctx, rereadPause); err != nil {
			return err
		}
	}
}
