package gsi

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
)

// attempt is one try at a claim, and what the store then held for its key.
type attempt struct {
	*claiming
	// granted is the deadline of the claim, if it was made.
	granted time.Time
	// rows has the ids of up to two entries.
	rows   []string
	claims []reservation
}

// try makes the claim if the key is free. Concurrent claims share a transaction, and so the wait for its commit.
func (c *claiming) try(ctx context.Context) (attempt, error) {
	return c.index.attempts.do(ctx, attempt{claiming: c}, func(ctx context.Context, attempts []*attempt) error {
		return c.store.tryAll(ctx, c.index.definition, attempts)
	})
}

// grantSQL sees entries and claims in one snapshot, so the stream cannot slip between them. No key may come twice.
// OFFSET keeps each test a lookup of one key, though the table was empty when the plan was made.
func (s *Store) grantSQL(d *definition) string {
	return `INSERT INTO ` + s.claims(d.view) + `
		SELECT u.key, u.owner, ($3::text[])[(n - 1) * $4::int + 1 : n * $4], date_trunc('milliseconds', clock_timestamp() + u.ttl)
		FROM ROWS FROM (unnest($1::text[]), unnest($2::text[]), unnest($5::interval[])) WITH ORDINALITY u(key, owner, ttl, n)
		WHERE EXISTS (SELECT` + s.inClaimsState(d.view, claimsOpen) + `)
		AND NOT EXISTS (SELECT FROM ` + s.entries(d.view) + ` WHERE key = u.key OFFSET 0)
		AND NOT EXISTS (SELECT FROM ` + s.claims(d.view) + ` WHERE key = u.key OFFSET 0)
		RETURNING key, deadline`
}

// tryAll lets only the first attempt at each key claim it. The others see what came of that.
func (s *Store) tryAll(ctx context.Context, d *definition, attempts []*attempt) error {
	var keys, owners pg.TextArray
	var given []string
	var lives []time.Duration
	first := map[string]*attempt{}
	for _, a := range attempts {
		if first[a.key] == nil {
			keys.AddString(a.key)
			owners.AddString(a.owner)
			first[a.key], given, lives = a, append(given, a.Key...), append(lives, a.TTL)
		}
	}
	err := s.transact(ctx, d.view, &keys, func(batch *pgx.Batch) {
		var key, id string
		var deadline time.Time
		batch.Queue(s.grantSQL(d), &keys, &owners, given, len(d.Columns), lives).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, []any{&key, &deadline}, func() error {
				first[key].granted = deadline
				return nil
			})
			return err
		})
		batch.Queue(s.selectReservations(d.view)+` WHERE key = ANY($1::text[])`, &keys).Query(func(rows pgx.Rows) error {
			claims, err := pgx.CollectRows(rows, scanReservation)
			for _, r := range claims {
				first[r.key].claims = append(first[r.key].claims, r)
			}
			return err
		})
		batch.Queue(`SELECT u.key, id FROM unnest($1::text[]) u(key), LATERAL (SELECT id FROM `+s.entries(d.view)+` WHERE key = u.key LIMIT 2) e`, &keys).
			Query(func(rows pgx.Rows) error {
				_, err := pgx.ForEachRow(rows, []any{&key, &id}, func() error {
					first[key].rows = append(first[key].rows, id)
					return nil
				})
				return err
			})
	})
	for _, a := range attempts {
		a.rows, a.claims = first[a.key].rows, first[a.key].claims
	}
	return err
}
