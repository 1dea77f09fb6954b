package main

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"
)

func sinkIndex(ctx context.Context, b *bench) (outcome, error) {
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	return b.drainIntoStore(ctx, f, indexStore{bench: b, fleet: f}, b.sized(300_000), 0.7)
}

// sinkStores shows what it costs that each store's consumer reads the whole topic.
func sinkStores(ctx context.Context, b *bench) (outcome, error) {
	const stores = 8
	rows := b.sized(600_000)
	var contenders []contender
	for _, c := range []struct {
		name   string
		stores int
	}{{ours, stores}, {"one store", 1}} {
		f, err := b.newFleet(ctx, orders)
		s := indexStore{bench: b, fleet: f, others: make([]*database, c.stores-1)}
		for i := 0; i < len(s.others) && err == nil; i++ {
			s.others[i], err = b.newStore(ctx)
		}
		if err != nil {
			return outcome{}, err
		}
		queued, err := b.queueTopics(ctx, f, s, rows, b.runs)
		if err != nil {
			return outcome{}, err
		}
		contenders = append(contenders, contender{c.name, func(ctx context.Context, round int) (sample, error) {
			queued[round].isPeer = c.name != ours
			return queued[round].drain(ctx, s, rows, round)
		}})
	}
	return b.compare(ctx, fmt.Sprintf("%s %s, into %d stores on one server", count(rows), orders.about, stores),
		contenders)
}

type indexStore struct {
	*bench
	fleet *fleet
	// others are more stores than the fleet's own, on the same server.
	others []*database
	// settings are added to those of the index by email.
	settings object
}

func (s indexStore) target() (object, string) {
	index := byEmail()
	maps.Copy(index, s.settings)
	return indexOver(index, append(s.others, s.fleet.store)...), "gsi"
}

func (s indexStore) pid() int { return s.fleet.store.server.PID() }

func (s indexStore) checkpoints(ctx context.Context, p *pipeline) (stores []map[int]string, err error) {
	query := `SELECT coalesce(json_object_agg(part, ledger::text), '{}')
		FROM shardstream__gsi_` + p.config.Name + `.checkpoints WHERE part >= 0`
	for _, store := range append(s.others, s.fleet.store) {
		checkpoints, err := valueOf[map[int]string](ctx, store, query)
		if err != nil {
			return nil, err
		}
		stores = append(stores, checkpoints)
	}
	return stores, nil
}

func (s indexStore) requireFilled(ctx context.Context, p *pipeline, rows int) error {
	return p.requireEntries(ctx, rows, s.others...)
}

// prepareRaw upserts through unnest on one connection, in batches that are sorted by key.
func (s indexStore) prepareRaw(ctx context.Context, p *pipeline, rows int) (rawLoad, error) {
	db := s.fleet.store
	entries, err := p.entriesTable(ctx, db)
	if err != nil {
		return rawLoad{}, err
	}
	type batch struct {
		Versions                            []int64
		Parts                               []int16
		Sources, Keys, IDs, Shards, Entries []string
	}
	found, _ := db.Query(ctx, `
		SELECT array_agg(version), array_agg(part), array_agg(source), array_agg(key), array_agg(id),
		array_agg(shard_key), array_agg(entry)
		FROM (SELECT *, (row_number() OVER (ORDER BY ctid) - 1) / 25000 AS batch FROM `+entries+withoutMarker+
		` ORDER BY batch, key, id) e GROUP BY batch ORDER BY batch`)
	batches, err := pgx.CollectRows(found, pgx.RowToStructByPos[batch])
	return rawLoad{
		create: func(ctx context.Context, name string) error {
			s.later(func(ctx context.Context) { _ = db.exec(ctx, "DROP TABLE "+name) })
			return db.exec(ctx, "CREATE TABLE "+name+" (LIKE pattern INCLUDING ALL)")
		},
		write: func(ctx context.Context, name string) error {
			for _, b := range batches {
				_, err := db.Exec(ctx, `INSERT INTO `+name+` (version, part, source, key, id, shard_key, entry)
					SELECT unnest($1::bigint[]), unnest($2::smallint[]), unnest($3::text[]), unnest($4::text[]),
						unnest($5::text[]), unnest($6::text[]), unnest($7::text[])
					ON CONFLICT (key, id) DO UPDATE
					SET version = excluded.version, source = excluded.source, entry = excluded.entry`,
					b.Versions, b.Parts, b.Sources, b.Keys, b.IDs, b.Shards, b.Entries)
				if err != nil {
					return err
				}
			}
			return nil
		},
		requireFilled: func(ctx context.Context, name string) error { return db.requireRows(ctx, name, rows) },
	}, errors.Join(err, db.exec(ctx, "CREATE TABLE pattern (LIKE "+entries+" INCLUDING ALL)"))
}
