package gsi

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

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
		packed, err := work.Packed(ctx, s.newPack)
		if err != nil {
			return err
		}
		p := packed.(*pack)
		if d.Unique {
			queueConfirmations(&statements, s.claims(work.View), p.writes)
		}
		if p.byID != nil {
			s.queueRemovals(&statements, d, p.byID)
		}
		p.columns.queue(&statements, s.entries(work.View))
		queueSweeps(&statements, s.entries(work.View), work.Sweeps)
		unnamed := len(work.Sweeps) > 0 || p.byID != nil
		if d.Unique && (len(p.last) > 0 || unnamed) {
			s.queueRecount(&recounts, work.View, p.last, unnamed)
		}
	}
	statements.QueuedQueries = append(statements.QueuedQueries, recounts.QueuedQueries...)
	if batch.Awaited {
		statements.Queue(`SELECT pg_notify($1, '')`, s.schema.Name)
	}
	return pgcheckpoint.Err(s.db.SendBatch(ctx, &statements).Close())
}

// lastWrites picks the last write to each entry, in the order of the primary key.
func lastWrites(all []*write) []*write {
	writes := slices.Clone(all)
	slices.SortFunc(writes, func(a, b *write) int {
		if c := bytes.Compare(a.key, b.key); c != 0 {
			return c
		}
		return cmp.Or(bytes.Compare(a.id, b.id), cmp.Compare(b.version, a.version))
	})
	return slices.CompactFunc(writes, func(a, b *write) bool { return bytes.Equal(a.key, b.key) && bytes.Equal(a.id, b.id) })
}

// columns are the parameters of the statements that store some writes.
type columns struct {
	goneKeys, goneIDs, keys, ids, longIDs, shardKeys, entries, sources pg.TextArray
	parts                                                              []int16
	versions                                                           []int64
}

func columnsOf(writes []*write) *columns {
	c := &columns{}
	for _, w := range writes {
		if w.entry == nil {
			c.goneKeys.Add(w.key)
			c.goneIDs.Add(w.id)
			continue
		}
		c.keys.Add(w.key)
		c.ids.Add(w.id)
		c.longIDs.Add(w.longID)
		c.shardKeys.Add(w.shardKey)
		c.entries.Add(w.entry)
		c.sources.AddString(w.source)
		c.parts, c.versions = append(c.parts, w.partition), append(c.versions, w.version)
	}
	return c
}

func (c *columns) queue(statements *pgx.Batch, table string) {
	if c.goneKeys.Len() > 0 {
		statements.Queue(`DELETE FROM `+table+` e USING unnest($1::text[], $2::text[]) u(key, id) WHERE e.key = u.key AND e.id = u.id`, &c.goneKeys, &c.goneIDs)
	}
	if c.keys.Len() > 0 {
		statements.Queue(`INSERT INTO `+table+` (version, part, source, key, id, shard_key, entry, long_id)
			SELECT unnest($1::bigint[]), unnest($2::smallint[]), unnest($3::text[]), unnest($4::text[]),
			       unnest($5::text[]), unnest($6::text[]), unnest($7::text[]), unnest($8::text[])
			ON CONFLICT (key, id) DO UPDATE SET version = excluded.version, source = excluded.source, entry = excluded.entry`,
			c.versions, c.parts, &c.sources, &c.keys, &c.ids, &c.shardKeys, &c.entries, &c.longIDs)
	}
}

// queueSweeps scans the table once for each source. An index for sweeps would tax every write.
func queueSweeps(statements *pgx.Batch, table string, sweeps []sink.Sweep) {
	for _, m := range managed.MergeSweeps(sweeps) {
		statements.Queue(`DELETE FROM `+table+` WHERE $1 IN (source, '') AND part < $2
			AND version < ($3::bigint[])[coalesce(($4::jsonb ->> shard_key)::int, 0) + part + 1]`,
			m.Source, m.Partitions, m.Below, m.Starts)
	}
}
