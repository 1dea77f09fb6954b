package gsi

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

// write is what one change does to one entry. Each row has an entry of its own, so a late delete removes no other's.
type write struct {
	key, id, longID []byte
	// entry is nil for a delete.
	entry  []byte
	change *sink.Change
	// takes is set if the application gave the row this key by the change.
	takes bool
}

// Apply implements sink.Target, in one transaction and one round trip.
func (s *Store) Apply(ctx context.Context, batch *sink.Batch) error {
	var statements pgx.Batch
	pgcheckpoint.Queue(&statements, s.schema, batch.Checkpoints)
	var recounts pgx.Batch
	for _, work := range batch.Work {
		d, err := s.define(work.View)
		if err != nil {
			return err
		}
		writes, err := s.writes(work)
		if err != nil {
			return err
		}
		if d.Unique {
			queueConfirmations(&statements, s.claims(work.View), writes)
		}
		writes = lastWrites(writes)
		queueWrites(&statements, s.entries(work.View), writes)
		queueSweeps(&statements, s.entries(work.View), work.Sweeps)
		if d.Unique && len(writes)+len(work.Sweeps) > 0 {
			s.queueRecount(&recounts, work.View, writes, len(work.Sweeps) > 0)
		}
	}
	statements.QueuedQueries = append(statements.QueuedQueries, recounts.QueuedQueries...)
	if batch.Awaited {
		statements.Queue(`SELECT pg_notify($1, '')`, s.schema.Name)
	}
	return pgcheckpoint.Err(s.db.SendBatch(ctx, &statements).Close())
}

// writes gives what the changes do to the entries of this store.
func (s *Store) writes(work *sink.Work) ([]write, error) {
	var writes []write
	var p *projection
	var arena, oldEntry []byte
	// Growing the arena leaves earlier slices valid, in the memory that it outgrew.
	carve := func(start int) []byte { return arena[start:len(arena):len(arena)] }
	keyOf := func(row schema.Row) []byte {
		if row == nil {
			return nil
		}
		start, has := len(arena), false
		if arena, has = p.appendRowKey(arena, row); !has || !p.holds(arena[start:]) {
			arena = arena[:start]
			return nil
		}
		return carve(start)
	}
	for _, change := range work.Changes {
		if p == nil || p.table.Version() != change.Table.Version() {
			var err error
			if p, err = s.project(work.View, change.Table); err != nil {
				return nil, err
			}
		}
		if cap(arena)-len(arena) < 1<<10 {
			arena = make([]byte, 0, min(64<<10, 2<<10+256*len(work.Changes)))
		}
		oldKey, newKey := keyOf(change.Before), keyOf(change.After)
		if oldKey == nil && newKey == nil {
			continue
		}
		w := write{key: newKey, change: change}
		start := len(arena)
		if arena = p.table.AppendIdentity(arena, change.Row()); len(arena)-start > maxStoredBytes {
			w.longID = bytes.Clone(arena[start:])
			arena = shorten(arena, start)
		}
		w.id = carve(start)
		sameKey := oldKey != nil && newKey != nil && bytes.Equal(oldKey, newKey)
		if oldKey != nil && !sameKey {
			writes = append(writes, write{key: oldKey, id: w.id, change: change})
		}
		if newKey == nil {
			continue
		}
		start = len(arena)
		arena = p.appendEntry(arena, change.After)
		w.entry, w.takes = carve(start), !sameKey && change.Op != schema.Read
		if sameKey && !change.Reloading {
			if oldEntry = p.appendEntry(oldEntry[:0], change.Before); bytes.Equal(oldEntry, w.entry) {
				continue
			}
		}
		writes = append(writes, w)
	}
	return writes, nil
}

// lastWrites keeps the last write to each entry, in the order of the primary key.
func lastWrites(writes []write) []write {
	slices.SortFunc(writes, func(a, b write) int {
		if c := bytes.Compare(a.key, b.key); c != 0 {
			return c
		}
		return cmp.Or(bytes.Compare(a.id, b.id), cmp.Compare(b.change.Version, a.change.Version))
	})
	return slices.CompactFunc(writes, func(a, b write) bool { return bytes.Equal(a.key, b.key) && bytes.Equal(a.id, b.id) })
}

func queueWrites(statements *pgx.Batch, table string, writes []write) {
	var goneKeys, goneIDs, keys, ids, longIDs, shardKeys, entries, sources pg.TextArray
	var parts []int16
	var versions []int64
	for _, w := range writes {
		if w.entry == nil {
			goneKeys.Add(w.key)
			goneIDs.Add(w.id)
			continue
		}
		keys.Add(w.key)
		ids.Add(w.id)
		longIDs.Add(w.longID)
		shardKeys.Add(w.change.Key)
		entries.Add(w.entry)
		sources.AddString(w.change.Source)
		parts, versions = append(parts, int16(w.change.Partition)), append(versions, w.change.Version)
	}
	if goneKeys.Len() > 0 {
		statements.Queue(`DELETE FROM `+table+` e USING unnest($1::text[], $2::text[]) u(key, id) WHERE e.key = u.key AND e.id = u.id`, &goneKeys, &goneIDs)
	}
	if keys.Len() > 0 {
		statements.Queue(`INSERT INTO `+table+` (version, part, source, key, id, shard_key, entry, long_id)
			SELECT unnest($1::bigint[]), unnest($2::smallint[]), unnest($3::text[]), unnest($4::text[]),
			       unnest($5::text[]), unnest($6::text[]), unnest($7::text[]), unnest($8::text[])
			ON CONFLICT (key, id) DO UPDATE SET version = excluded.version, source = excluded.source, entry = excluded.entry`,
			versions, parts, &sources, &keys, &ids, &shardKeys, &entries, &longIDs)
	}
}

// queueSweeps scans the table once for all the partitions of a sweep. An index for sweeps would tax every write.
func queueSweeps(statements *pgx.Batch, table string, sweeps []sink.Sweep) {
	type merged struct {
		sink.Sweep
		// below is indexed by partition.
		below []int64
	}
	groups := map[string]*merged{}
	for _, sweep := range sweeps {
		name := string(schema.JoinKey(nil, append([]string{sweep.Source}, sweep.Keys...)...))
		if groups[name] == nil {
			groups[name] = &merged{Sweep: sweep}
		}
		g := groups[name]
		g.below = append(g.below, make([]int64, max(0, sweep.Partition+1-len(g.below)))...)
		g.below[sweep.Partition] = max(g.below[sweep.Partition], sweep.Below)
	}
	for _, g := range groups {
		statements.Queue(`DELETE FROM `+table+` WHERE version < ($1::bigint[])[part + 1] AND $2 IN (source, '')
			AND (coalesce(cardinality($3::text[]), 0) = 0 OR shard_key IN (SELECT unnest($3::text[])))`, g.below, g.Source, g.Keys)
	}
}
