package capture

import (
	"context"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// relation says how to decode the rows of one table or partition, at the stream's place in the WAL.
type relation struct {
	// signals is set for the pipeline's own table of signals.
	signals bool
	// shape is the captured relation that this one belongs to, or nil. table is how its rows are published, and is nil
	// if they lack a key column.
	shape   *source.Shape
	table   *schema.Table
	headers tableHeaders
	// tenant holds the value of schema.SchemaColumn, if the table has that.
	tenant schema.Tuple
	// A message has width values. places has the index among them of each of table's columns, apart from the tenant.
	places []int
	width  int
	enums  []enumColumn
	// keysOnly is the result of sendsKeysOnly, and is set only with table.
	keysOnly bool
	omitted  *omission
	// message is kept so that the relation can be bound to a newer shape once it is marked stale.
	message *pglogrepl.RelationMessage
	stale   bool
	// asDefault is read at the first delete from a partition. See mayBeMovingRows.
	asDefault *source.DefaultPartition
}

// pick appends a message's captured values to tuple. It takes unchanged TOAST values from the old row, since Postgres
// omits them from the new one. known is false if a value or the row's identity is missing.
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
	r.table.Rescale(tuple)
	return tuple, r.table.HasIdentity(tuple)
}

// describe handles a Relation message, which Postgres sends before a table's first change and again after DDL.
func (s *stream) describe(ctx context.Context, message *pglogrepl.RelationMessage) error {
	if message.Namespace == s.Shard.Schema.Name {
		s.relations[message.RelationID] = &relation{signals: message.RelationName == source.SignalsTable}
		return nil
	}
	// A table with excluded columns always needs a current catalogue. Two columns may have swapped names, which the
	// message would not show.
	shape := s.catalogue.owner(message.RelationID)
	if shape != nil && len(differing(message, shape)) == 0 && !shape.Restricted() {
		return s.bindRelation(ctx, message, shape)
	}
	if err := s.catchUpCatalogue(ctx); err != nil {
		return err
	}
	shape = s.catalogue.owner(message.RelationID)
	if shape != nil {
		if columns := differing(message, shape); len(columns) > 0 {
			if err := s.publishGap(ctx, shape, schema.Gap{Columns: columns}); err != nil {
				return err
			}
		}
	}
	return s.bindRelation(ctx, message, shape)
}

// catchUpCatalogue makes the catalogue at least as new as the transaction that is being streamed. It first has to wait
// for that transaction to become visible to queries.
func (s *stream) catchUpCatalogue(ctx context.Context) error {
	if s.catalogue.lastCheck().Sees(s.xid) {
		return nil
	}
	if err := s.awaitVisible(ctx); err != nil {
		return err
	}
	return s.catalogue.refresh(ctx)
}

// bindRelation works out how to publish a relation's rows under a shape, which may be nil.
func (s *stream) bindRelation(ctx context.Context, message *pglogrepl.RelationMessage, shape *source.Shape) error {
	r := &relation{shape: shape, width: len(message.Columns), message: message}
	s.relations[message.RelationID] = r
	if shape == nil {
		return nil // it is not captured, or it was dropped or detached and a backfill will follow
	}
	if shape.Kind == schema.PerSchema {
		r.tenant = schema.Tuple{[]byte(shape.Tenant())}
	}
	columns, err := s.columns(ctx, r, message, shape)
	if err != nil {
		return err
	}
	r.table, _ = shape.TableWith(columns, shape.KeyOnly() && r.sendsKeysOnly())
	if r.table == nil {
		return nil // its changes become a gap
	}
	r.headers, r.enums, r.keysOnly = headersOf(r.table, 0), r.enumColumns(), r.sendsKeysOnly()
	return s.schemas.declare(ctx, r.table)
}

// markRelationsStale is called at a gap, and has the relations that it may concern bound to their new shapes. Relation
// messages are not enough for that. One can arrive before the catalogue has seen the DDL, and Postgres sends none when
// a schema or a type is renamed.
func (s *stream) markRelationsStale(gap *schema.Gap) {
	for _, r := range s.relations {
		r.stale = r.stale ||
			r.message != nil && (r.shape == nil || r.shape.Name == gap.Table && r.shape.MayHold(gap.Keys))
	}
}

// relation returns the relation with an OID, bound again if it was stale. It returns nil if none was described.
func (s *stream) relation(ctx context.Context, oid uint32) (*relation, error) {
	r := s.relations[oid]
	if r == nil || !r.stale {
		return r, nil
	}
	// A gap can be streamed before the refresh that found it has installed the new shapes, so wait for that.
	s.catalogue.lastCheck()
	err := s.bindRelation(ctx, r.message, s.catalogue.owner(oid))
	return s.relations[oid], err
}

// awaitVisible waits until queries see the transaction that is being streamed. See invisibleCommits.
func (s *stream) awaitVisible(ctx context.Context) error {
	return retry.Poll(ctx, rereadPause, func() (bool, error) {
		snapshot, err := s.Shard.Snapshot(ctx)
		return snapshot.Sees(s.xid), err
	})
}
