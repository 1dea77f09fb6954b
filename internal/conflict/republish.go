package conflict

import (
	"context"
	"math"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// The keys of a backfill travel in a record's header. With more than this, it covers the whole table.
const (
	maxKeys     = 1000
	maxKeyBytes = 64 << 10
	// maxOpen is how many backfills of a table a shard may have open before one of the whole table stands for the rest.
	maxOpen = 16
)

// republish has the shard backfill some shard keys, or with none the whole table, for every target.
// Its records are then the last of those rows, so they undo another shard's delete and outlast its sweep.
func (s *side) republish(ctx context.Context, table string, keys []string) error {
	if len(s.keyed(table)) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	open, covered, err := s.shard.CountBackfills(ctx, table, keys)
	if err != nil || covered {
		return pg.IgnoreMissing(err)
	}
	if open >= maxOpen || len(keys) == 0 || len(keys) > maxKeys || len(listOf(keys)) > maxKeyBytes {
		keys = nil
	}
	_, err = s.shard.RequestBackfills(ctx, schema.Scope{Table: table, Keys: keys})
	return err
}

// republishKeys is republish, except that no keys means nothing to do.
func (s *side) republishKeys(ctx context.Context, table string, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return s.republish(ctx, table, keys)
}

// republishEmptied follows another shard's loss of a table's rows, or of some tenants' schemas.
// Nothing tells which rows those were, so the shard publishes all that could have been among them.
func (s *side) republishEmptied(ctx context.Context, table string, tenants []string) error {
	if len(tenants) > 0 {
		return s.republishKeys(ctx, table, intersect(tenants, s.tenants(table)))
	}
	has, err := s.hasRows(ctx, s.keyed(table))
	if err != nil || !has {
		return err
	}
	return s.republish(ctx, table, nil)
}

// cannotShareRows tells whether this shard, up to an entry of its queue, cannot have been the last to publish a row that the
// peer holds and that nothing else will mend. The peer then needs no backfill when the table is emptied here.
//
// With no placement that is so if each write has been examined. With one, writes at home are not examined,
// so neither shard may have had any others.
func (w *Worker) cannotShareRows(ctx context.Context, table string, entry int64, peer *source.Shard) bool {
	sure := func(shard *source.Shard, before int64) bool {
		found, err := column[int](ctx, shard, shard.Schema.SQL(`
			SELECT 1 FROM {schema}.scans WHERE table_name = $1 AND NOT unsure AND NOT wanted AND progress IS NULL
			AND NOT EXISTS (
				SELECT FROM {schema}.notes WHERE table_name = $1 AND kind = $2 AND (id < $3 OR items = ''))`),
			table, written, before)
		return err == nil && len(found) > 0
	}
	placed := w.Placement.Placement().Spec != nil
	return peer == nil || sure(w.Notes.shard, entry) && (!placed || sure(peer, math.MaxInt64))
}
