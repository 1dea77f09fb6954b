package store

import (
	"bytes"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

// Apply implements sink.Target, in one transaction, and as a rule in one round trip.
func (s *Store) Apply(ctx context.Context, batch *sink.Batch) error {
	var statements, recounts pgx.Batch
	pgcheckpoint.Queue(&statements, s.schema, batch.Checkpoints)
	if err := s.queueReplayCheck(ctx, &statements, batch.Checkpoints); err != nil {
		return err
	}
	if err := s.queueDue(ctx, &statements, &recounts, batch.Finished); err != nil {
		return err
	}
	for _, work := range batch.Work {
		if err := s.queueWork(ctx, &statements, &recounts, work, batch.Unfinished); err != nil {
			return err
		}
	}
	if batch.Step != nil {
		if err := s.queueSweepStep(ctx, &statements, &recounts, batch.Step); err != nil {
			return err
		}
	}
	statements.QueuedQueries = append(statements.QueuedQueries, recounts.QueuedQueries...)
	if batch.Awaited {
		statements.Queue(`SELECT pg_notify($1, '')`, s.schema.Name)
	}
	if err := s.db.SendBatch(ctx, &statements).Close(); err != nil {
		return pgcheckpoint.Err(err)
	}
	s.revisions.note(batch.Checkpoints)
	return nil
}

func (s *Store) queueWork(
	ctx context.Context, statements, recounts *pgx.Batch, work *sink.Work, unfinished []sink.Transaction,
) error {
	p, err := s.partOf(work.View)
	if err != nil {
		return err
	}
	unique, err := s.claimsOf(ctx, p)
	if err != nil {
		return err
	}
	packed := work.Pack.(*pack)
	if unique != nil {
		unique.queueConfirmations(statements, p, packed)
		unique.queueRecount(recounts, packed.columns, len(work.Sweeps) > 0 || packed.anyKeyOnly)
	}
	if packed.anyKeyOnly {
		p.queueRemovals(statements, &packed.byID)
	}
	p.queueWrites(statements, packed.columns)
	p.queueSweeps(statements, packed.deferred.withholdTruncates(work.Sweeps, unfinished))
	return p.queueDeferrals(ctx, statements, &packed.deferred)
}

// lastWrites picks the last write to each entry. It sorts them by the table's primary key,
// so that Postgres visits each page of the B-tree once.
func lastWrites(writes []*write) []*write {
	last := managed.Fold(writes, func(dst []byte, w *write) []byte {
		return append(append(append(dst, w.key...), 0), w.id...) // Postgres text holds no NUL
	})
	slices.SortFunc(last, func(a, b *write) int {
		if c := bytes.Compare(a.key, b.key); c != 0 {
			return c
		}
		return bytes.Compare(a.id, b.id)
	})
	return last
}

// columns are writes as arrays, for the parameters of statements. Deletes are in deletedKeys and deletedIDs alone.
type columns struct {
	deletedKeys, deletedIDs                         pg.TextArray
	keys, ids, longIDs, shardKeys, entries, sources pg.TextArray
	partitions                                      []int16
	versions                                        []int64
}

func columnsOf(writes []*write) *columns {
	c := &columns{}
	for _, w := range writes {
		if w.entry == nil {
			c.deletedKeys.Add(w.key)
			c.deletedIDs.Add(w.id)
			continue
		}
		c.keys.Add(w.key)
		c.ids.Add(w.id)
		c.longIDs.Add(w.longID)
		c.shardKeys.Add(w.shardKey)
		c.entries.Add(w.entry)
		c.sources.AddString(w.source)
		c.partitions, c.versions = append(c.partitions, w.partition), append(c.versions, w.version)
	}
	return c
}

func (p *part) queueWrites(statements *pgx.Batch, c *columns) {
	if c.deletedKeys.Len() > 0 {
		statements.Queue(`DELETE FROM `+p.entries+` e USING unnest($1::text[], $2::text[]) u(key, id)
			WHERE e.key = u.key AND e.id = u.id`, &c.deletedKeys, &c.deletedIDs)
	}
	if c.keys.Len() > 0 {
		statements.Queue(`INSERT INTO `+p.entries+` (version, part, source, key, id, shard_key, entry, long_id)
			SELECT unnest($1::bigint[]), unnest($2::smallint[]), unnest($3::text[]), unnest($4::text[]),
			       unnest($5::text[]), unnest($6::text[]), unnest($7::text[]), unnest($8::text[])
			ON CONFLICT (key, id) DO UPDATE
			SET version = excluded.version, source = excluded.source, entry = excluded.entry,
			    part = excluded.part, shard_key = excluded.shard_key`,
			c.versions, c.partitions, &c.sources, &c.keys, &c.ids, &c.shardKeys, &c.entries, &c.longIDs)
	}
}
