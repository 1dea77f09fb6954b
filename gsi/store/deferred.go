package store

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

// A transaction can remove a row and write it again, as a reload by TRUNCATE and COPY does. No query on the shard ever
// misses that row. A store that committed in between would answer "not found", and grant the row's key.
//
// So the removals of a transaction that has arrived only in part wait in the table deferred, which is made when it is
// first needed. The batch that finishes the transaction carries them out. Each spares an entry with a later version.
// New entries need not wait, since their transaction has committed.

const createDeferredSQL = `CREATE TABLE IF NOT EXISTS {schema}.deferred (
    part    smallint NOT NULL,
    source  text     NOT NULL,
    nonce   text     NOT NULL,
    version bigint   NOT NULL,
    -- Without a key, all entries of the row go. Without an id too, all of the partition's from this source.
    key     text     COLLATE "C",
    id      text     COLLATE "C"
);
CREATE INDEX IF NOT EXISTS deferred_by_feed ON {schema}.deferred (part, source, nonce)`

// deferrals are the removals that one batch puts off for one index, as arrays.
type deferrals struct {
	partitions         []int16
	versions           []int64
	sources, keys, ids pg.TextArray
}

func (d *deferrals) add(partition int, source string, version int64, key, id []byte) {
	d.partitions, d.versions = append(d.partitions, int16(partition)), append(d.versions, version)
	d.sources.AddString(source)
	d.keys.Add(key)
	d.ids.Add(id)
}

// withhold takes the removals of unfinished transactions, and gives the writes that are left.
func (d *deferrals) withhold(writes []*write, unfinished []sink.Transaction) []*write {
	pending := lists.Set(unfinished)
	return slices.DeleteFunc(writes, func(w *write) bool {
		removes := w.entry == nil && !w.resorts || w.keyOnly
		if !removes || !pending[sink.Transaction{Partition: int(w.partition), Source: w.source, Commit: w.commit}] {
			return false
		}
		key := w.key
		if w.keyOnly {
			key, w.removesLater = nil, true
		}
		d.add(int(w.partition), w.source, w.version, key, w.id)
		return w.entry == nil
	})
}

// withholdTruncates is withhold for sweeps.
func (d *deferrals) withholdTruncates(sweeps []sink.Sweep, unfinished []sink.Transaction) []sink.Sweep {
	return lists.Filter(sweeps, func(s sink.Sweep) bool {
		own := sink.Transaction{Partition: s.Partition, Source: s.Source, Commit: s.Commit}
		waits := slices.Contains(unfinished, own)
		if waits {
			d.add(s.Partition, s.Source, s.Below, nil, nil)
		}
		return !waits
	})
}

func (p *part) queueDeferrals(ctx context.Context, statements *pgx.Batch, d *deferrals) error {
	if len(d.versions) == 0 {
		return nil
	}
	s := p.store
	statements.Queue(s.schema.SQL(`INSERT INTO {schema}.deferred
		SELECT unnest($1::smallint[]), unnest($2::text[]), $3, unnest($4::bigint[]), unnest($5::text[]),
		       unnest($6::text[])`), d.partitions, &d.sources, p.View.Nonce, d.versions, &d.keys, &d.ids)
	// Even CREATE INDEX IF NOT EXISTS would wait for other processes' batches.
	exists, err := pg.Value[bool](ctx, s.db, `SELECT to_regclass($1) IS NOT NULL`, pg.Ident(s.schema.Name, "deferred"))
	if err != nil || exists {
		return err
	}
	return pg.Exec(ctx, s.db, s.schema.SQL(createDeferredSQL))
}

// dueSQL is a condition on d, a row of deferred. It takes the partitions and sources of the finished transactions.
const dueSQL = `(d.part, d.source) IN (SELECT * FROM unnest($1::smallint[], $2::text[]))`

// queueDue carries out what was deferred until these transactions had finished. It precedes the batch's writes.
func (s *Store) queueDue(ctx context.Context, statements, recounts *pgx.Batch, finished []sink.Transaction) error {
	if len(finished) == 0 {
		return nil
	}
	partitions := lists.Map(finished, func(t sink.Transaction) int16 { return int16(t.Partition) })
	sources := lists.Map(finished, func(t sink.Transaction) string { return t.Source })
	due, err := pg.All[struct {
		// View is nil if the index has been dropped meanwhile.
		View        *sink.View
		ByKey, ByID bool
		Truncates   []sink.Sweep
	}](ctx, s.schema.On(s.db), `
		SELECT (SELECT view FROM {schema}.indexes i WHERE i.nonce = d.nonce),
		       bool_or(key IS NOT NULL), bool_or(key IS NULL AND id IS NOT NULL),
		       json_agg(json_build_object('Partition', part, 'Source', source, 'Below', version))
		           FILTER (WHERE id IS NULL)
		FROM {schema}.deferred d WHERE `+dueSQL+` GROUP BY nonce ORDER BY nonce`, partitions, sources)
	if err != nil || len(due) == 0 {
		return pg.IgnoreMissing(err)
	}
	for _, d := range due {
		if d.View == nil {
			continue
		}
		p, err := s.partOf(*d.View)
		if err != nil {
			return err
		}
		// With OFFSET 0 the only way to the entries is by their addresses, so they are never scanned.
		remove := func(where, match string) {
			statements.Queue(`DELETE FROM `+p.entries+` gone USING `+pg.Ident(s.schema.Name, "deferred")+` d, LATERAL (
				SELECT ctid FROM `+p.entries+` e WHERE `+match+` AND e.version < d.version OFFSET 0) found
				WHERE gone.ctid = found.ctid AND `+dueSQL+` AND d.nonce = $3 AND `+where,
				partitions, sources, p.View.Nonce)
		}
		if d.ByKey {
			remove("d.key IS NOT NULL", "e.key = d.key AND e.id = d.id")
		}
		if d.ByID {
			remove("d.key IS NULL", "e.id = d.id")
		}
		p.queueSweeps(statements, d.Truncates)
		if err := p.queueFullRecount(ctx, recounts); err != nil {
			return err
		}
	}
	statements.Queue(s.schema.SQL(`DELETE FROM {schema}.deferred d WHERE `+dueSQL), partitions, sources)
	return nil
}
