package conflict

import (
	"context"
	"encoding/json"
	"math"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A backfill's keys travel in a record's header. With more keys than these limits allow, it covers the whole table.
const (
	maxKeys     = 1000
	maxKeyBytes = 64 << 10
	// Once a shard has maxOpen unfinished backfills of a table, one backfill of the whole table replaces all further
	// ones.
	maxOpen = 16
)

// republish has the shard backfill some shard keys for every target. No keys means the whole table. This shard's
// records are then the latest for those rows, so they undo another shard's delete, and its sweeps no longer remove
// them.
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

// RegionItems gives regions in the form that Notes.Emptied takes.
func RegionItems(regions schema.Regions) []string {
	return lists.Map(regions, func(region schema.Region) string {
		item, _ := json.Marshal(region) // strings and integers cannot fail
		return string(item)
	})
}

// parseRegions undoes RegionItems. It gives none, which is the whole table, for items that are anything else.
func parseRegions(items []string) schema.Regions {
	regions := make(schema.Regions, len(items))
	for i, item := range items {
		if json.Unmarshal([]byte(item), &regions[i]) != nil || i >= schema.MaxGapKeys {
			return nil
		}
	}
	return regions
}

// republishEmptied is called when another shard has lost all rows of a table, or of some parts of it. Nothing says
// which rows those were, so this shard publishes every row that could have been among them.
func (s *side) republishEmptied(ctx context.Context, table string, parts []string, perSchema bool) error {
	if perSchema && len(parts) > 0 {
		return s.republishKeys(ctx, table, intersect(parts, s.tenants(table)))
	}
	has, err := s.hasRows(ctx, s.keyed(table))
	if err != nil || !has {
		return err
	}
	regions := parseRegions(parts)
	if len(regions) == 0 {
		return s.republish(ctx, table, nil)
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err = s.shard.RequestPartitions(ctx, table, source.Partitions{Regions: regions})
	return err
}

// cannotShareRows tells whether emptying the table here, at an entry of the queue, leaves the peer's rows in the
// targets. The peer then needs no backfill. The danger is a row that both shards had, that this one published last, and
// that no finding covers.
//
// With no placement, there is no such row if every write before the entry has been examined. With a placement, writes
// of rows that belong on their shard are not examined. So neither shard may ever have had any other row.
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
	removed := w.Shards[peer.Name] == nil // it then has no connection, and no rows
	return removed || sure(w.Notes.shard, entry) && (!placed || sure(peer, math.MaxInt64))
}
