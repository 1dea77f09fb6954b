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
	// shape is that of the captured relation that it belongs to, if any. table is nil if it lacks that one's key.
	shape   *source.Shape
	table   *schema.Table
	headers tableHeaders
	// tenant holds the value of schema.SchemaColumn, if the table has that.
	tenant schema.Tuple
	// places gives, for each other column of table, its place in a message of width values.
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
	tuple = append(tuple, r.tenant...)
	for _, place := range r.places {
		value := values[place]
		if isUnchanged(value) {
			if old == nil {
				return tuple, false
			}
			value = old[len(tuple)]
		}
		tuple = append(tuple, value)
	}
	return tuple, r.table.HasIdentity(tuple)
}

// describe takes in a Relation message.
func (s *stream) describe(ctx context.Context, message *pglogrepl.RelationMessage) error {
	if message.Namespace == s.Shard.Schema.Name {
		s.relations[message.RelationID] = &relation{signals: message.RelationName == source.SignalsTable}
		return nil
	}
	// With restrictions the catalogue is never taken on trust, as two columns may have swapped names.
	shape := s.catalogue.owner(message.RelationID)
	if shape != nil && len(differing(message, shape)) == 0 && !shape.Restricted() {
		return s.bindRelation(ctx, message, shape)
	}
	if err := s.catchUpCatalogue(ctx); err != nil {
		return err
	}
	if shape = s.catalogue.owner(message.RelationID); shape != nil {
		if columns := differing(message, shape); len(columns) > 0 {
			if err := s.publishGap(ctx, shape, schema.Gap{Columns: columns}); err != nil {
				return err
			}
		}
	}
	return s.bindRelation(ctx, message, shape)
}

// catchUpCatalogue makes the catalogue at least as new as the open transaction, which queries have to see first.
func (s *stream) catchUpCatalogue(ctx context.Context) error {
	if s.catalogue.lastCheck().Sees(s.xid) {
		return nil
	}
	if err := s.awaitVisible(ctx); err != nil {
		return err
	}
	return s.catalogue.refresh(ctx)
}

func (s *stream) bindRelation(ctx context.Context, message *pglogrepl.RelationMessage, shape *source.Shape) error {
	r := &relation{shape: shape, width: len(message.Columns), message: message}
	s.relations[message.RelationID] = r
	if shape == nil {
		return nil // not captured, or dropped or detached since, which a backfill follows
	}
	if shape.Kind == schema.PerSchema {
		r.tenant = schema.Tuple{[]byte(shape.Tenant())}
	}
	columns, err := s.columns(ctx, r, message, shape)
	if err != nil {
		return err
	}
	if r.table, _ = shape.TableWith(columns, sendsKeysOnly(message, shape)); r.table == nil {
		return nil // its changes become a gap
	}
	r.headers = headersOf(r.table, 0)
	return s.schemas.declare(ctx, r.table)
}

// markRelationsStale follows a gap. Postgres describes a relation when it changes, which can be before the catalogue
// is looked at, and does not describe it again for a change of its schema's or a type's name.
func (s *stream) markRelationsStale(gap *schema.Gap) {
	for _, r := range s.relations {
		r.stale = r.stale || r.message != nil && (r.shape == nil || r.shape.Name == gap.Table && r.shape.MayHold(gap.Keys))
	}
}

// relation finds what a change is about, or gives nil.
func (s *stream) relation(ctx context.Context, oid uint32) (*relation, error) {
	r := s.relations[oid]
	if r == nil || !r.stale {
		return r, nil
	}
	// A gap can be streamed before the look that found it has ended.
	s.catalogue.lastCheck()
	err := s.bindRelation(ctx, r.message, s.catalogue.owner(oid))
	return s.relations[oid], err
}

func (s *stream) awaitVisible(ctx context.Context) error {
	return retry.Poll(ctx, rereadPause, func() (bool, error) {
		snapshot, err := s.Shard.Snapshot(ctx)
		return snapshot.Sees(s.xid), err
	})
}
