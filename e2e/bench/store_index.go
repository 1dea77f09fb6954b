package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

func sinkIndex(ctx context.Context, b *bench) (outcome, error) {
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	return b.drainIntoStore(ctx, f, indexStore{b, f}, b.sized(300_000), 0.7)
}

type indexStore struct {
	*bench
	fleet *fleet
}

func (s indexStore) target() (object, string) { return s.fleet.emailIndex(), "gsi" }

func (s indexStore) pid() int { return s.fleet.store.server.PID() }

func (indexStore) requireFilled(ctx context.Context, p *pipeline, rows int) error {
	return p.requireEntries(ctx, rows)
}

// prepareRaw upserts through unnest on one connection, in batches that are sorted by key.
func (s indexStore) prepareRaw(ctx context.Context, p *pipeline, rows int) (rawLoad, error) {
	db := s.fleet.store
	entries, err := p.entriesTable(ctx)
	if err != nil {
		return rawLoad{}, err
	}
	type batch struct {
		Versions                            []int64
		Parts                               []int16
		Sources, Keys, IDs, Shards, Entries []string
	}
	found, _ := db.Query(ctx, `
		SELECT array_agg(version), array_agg(part), array_agg(source), array_agg(key), array_agg(id), array_agg(shard_key), array_agg(entry)
		FROM (SELECT *, (row_number() OVER (ORDER BY ctid) - 1) / 25000 AS batch FROM `+entries+` ORDER BY batch, key, id) e GROUP BY batch ORDER BY batch`)
	batches, err := pgx.CollectRows(found, pgx.RowToStructByPos[batch])
	return rawLoad{
		create: func(ctx context.Context, name string) error {
			s.later(func(ctx context.Context) { _ = db.exec(ctx, "DROP TABLE "+name) })
			return db.exec(ctx, "CREATE TABLE "+name+" (LIKE pattern INCLUDING ALL)")
		},
		write: func(ctx context.Context, name string) error {
			for _, b := range batches {
				_, err := db.Exec(ctx, `INSERT INTO `+name+` (version, part, source, key, id, shard_key, entry)
					SELECT unnest($1::bigint[]), unnest($2::smallint[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]), unnest($6::text[]), unnest($7::text[])
					ON CONFLICT (key, id) DO UPDATE SET version = excluded.version, source = excluded.source, entry = excluded.entry`,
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
