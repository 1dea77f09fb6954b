package capture

import (
	"context"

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
	// message is kept to describe the relation again once it is stale.
	message *pglogrepl.RelationMessage
	stale   bool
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

// describe takes in a Relation message.
func (s *stream) describe(ctx context.Context, message *pglogrepl.RelationMessage) error {
	if message.Namespace == s.Shard.Schema.Name {
		s.relations[message.RelationID] = &relation{signals: message.RelationName == source.SignalsTable}
		return nil
	}
	// With exclusions the catalogue is never taken on trust, as two columns may have swapped names.
	name, shape := s.catalogue.owner(message.RelationID)
	if shape != nil && len(differing(message, shape)) == 0 && len(s.Config.Tables[name].Exclude) == 0 {
		return s.relate(ctx, message, name, shape)
	}
	// The catalogue may be behind, and can only catch up once queries see this transaction.
	if err := s.awaitVisible(ctx); err != nil {
		return err
	}
	if err := s.catalogue.refresh(ctx); err != nil {
		return err
	}
	if name, shape = s.catalogue.owner(message.RelationID); shape != nil {
		if err := s.outdated(ctx, name, differing(message, shape)); err != nil {
			return err
		}
	}
	return s.relate(ctx, message, name, shape)
}

// outdated says twice that the rows to come have columns which the table no longer has. The catalogue's gap
// lands at the end of the WAL and outlasts a crash; the one here keeps targets from seeming whole until then.
func (s *stream) outdated(ctx context.Context, table string, columns []string) error {
	if len(columns) == 0 {
		return nil
	}
	if err := s.catalogue.outdated(ctx, table, columns); err != nil {
		return err
	}
	return s.control(schema.Control{Gap: &schema.Gap{Table: table, Columns: columns}})
}

func (s *stream) relate(ctx context.Context, message *pglogrepl.RelationMessage, name string, shape *source.Shape) error {
	r := &relation{name: name, width: len(message.Columns), message: message}
	if s.relations[message.RelationID] = r; shape == nil {
		return nil // not captured, or dropped or detached since, which a backfill follows
	}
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

// doubtRelations follows a gap. Postgres describes a relation when it changes, which can be before the catalogue
// is looked at, and does not describe it again for a change of its schema's or a type's name.
func (s *stream) doubtRelations(table string) {
	for _, r := range s.relations {
		r.stale = r.stale || r.message != nil && (r.name == table || r.name == "")
	}
}

// relation finds what a change is about, or gives nil.
func (s *stream) relation(ctx context.Context, oid uint32) (*relation, error) {
	r := s.relations[oid]
	if r == nil || !r.stale {
		return r, nil
	}
	// A gap can be streamed before the look that found it has ended.
	if err := s.catalogue.refresh(ctx); err != nil {
		return nil, err
	}
	name, shape := s.catalogue.owner(oid)
	err := s.relate(ctx, r.message, name, shape)
	return s.relations[oid], err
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
