package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Attempt is one try to claim a key, and then its outcome.
type Attempt struct {
	// Key and Owner are in their stored forms. Given is the key as the caller gave it.
	Key, Owner string
	Given      []string
	TTL        time.Duration

	// Granted is the deadline of the claim, if this attempt made one.
	Granted time.Time
	// EntryIDs has the owners of up to two of the key's entries, and Claims all of its claims, after the attempt.
	EntryIDs []string
	Claims   []Claim
	// EntriesLost and InDoubt tell which markers were missing after the attempt. Without both, none is granted.
	EntriesLost, InDoubt bool
}

// TryClaim claims the key if it has neither an entry nor a claim.
// Concurrent attempts share a transaction, and so the wait for its commit.
func (ix *Index) TryClaim(ctx context.Context, attempt Attempt) (Attempt, error) {
	return ix.attempts.Do(ctx, attempt)
}

// grantSQL tests for entries, claims and their markers in one snapshot. With two, a batch that turns a claim into an
// entry could commit between them, and both tests would find nothing. No key may be given twice.
// OFFSET 0 keeps each test a lookup of one key, even if the table was empty when the plan was made.
func (ix *Index) grantSQL() string {
	return `INSERT INTO ` + ix.claims + `
		SELECT u.key, u.owner, ($3::text[])[(n - 1) * $4::int + 1 : n * $4],
			date_trunc('milliseconds', clock_timestamp() + u.ttl)
		FROM ROWS FROM (unnest($1::text[]), unnest($2::text[]), unnest($5::interval[]))
			WITH ORDINALITY u(key, owner, ttl, n)
		WHERE EXISTS (SELECT` + ix.whileClaimsAre(claimsOpen) + `)
		AND (` + ix.allIntactSQL() + ` AND ` + ix.claimsTrustedSQL() + ` OR ` + ix.unmarkedSQL() + `)
		AND NOT EXISTS (SELECT FROM ` + ix.allEntriesSQL() + ` e WHERE key = u.key OFFSET 0)
		AND NOT EXISTS (SELECT FROM ` + ix.claims + ` WHERE key = u.key OFFSET 0)
		RETURNING key, deadline`
}

// tryClaims lets only the first attempt at each key claim it. The others see what came of that.
func (ix *Index) tryClaims(ctx context.Context, attempts []*Attempt) error {
	var keys, owners, given []string
	var ttls []time.Duration
	first := map[string]*Attempt{}
	for _, a := range attempts {
		if first[a.Key] == nil {
			first[a.Key] = a
			keys, owners = append(keys, a.Key), append(owners, a.Owner)
			given, ttls = append(given, a.Given...), append(ttls, a.TTL)
		}
	}
	var entriesLost, inDoubt bool
	err := ix.withKeysLocked(ctx, keys, func(batch *pgx.Batch) {
		var c Claim
		batch.Queue(ix.grantSQL(), keys, owners, given, len(ix.Columns), ttls).
			Query(forEachRow(func() { first[c.Key].Granted = c.Deadline }, &c.Key, &c.Deadline))
		batch.Queue(ix.selectClaimsSQL()+` WHERE key = ANY($1::text[])`, keys).
			Query(forEachRow(func() { first[c.Key].Claims = append(first[c.Key].Claims, c) },
				&c.Key, &c.Owner, &c.Deadline, &c.Released, &c.Live))
		var key, id string
		batch.Queue(`SELECT u.key, id FROM unnest($1::text[]) u(key),
			LATERAL (SELECT id FROM `+ix.allEntriesSQL()+` e WHERE key = u.key LIMIT 2) e`, keys).
			Query(forEachRow(func() { first[key].EntryIDs = append(first[key].EntryIDs, id) }, &key, &id))
		batch.Queue(`SELECT NOT (` + ix.allIntactSQL() + ` OR ` + ix.unmarkedSQL() + `),
			NOT (` + ix.claimsTrustedSQL() + ` OR ` + ix.unmarkedSQL() + `)`).
			QueryRow(func(row pgx.Row) error { return row.Scan(&entriesLost, &inDoubt) })
	})
	for _, a := range attempts {
		a.EntryIDs, a.Claims = first[a.Key].EntryIDs, first[a.Key].Claims
		a.EntriesLost, a.InDoubt = entriesLost, inDoubt
	}
	return err
}

// forEachRow gives a reader of a queued query's result, which scans each row into fields and then calls visit.
func forEachRow(visit func(), fields ...any) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, fields, func() error {
			visit()
			return nil
		})
		return err
	}
}
