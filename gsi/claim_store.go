package gsi

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
)

// The states of a generation's claims, which pass through them in this order.
const (
	claimsAwaited = "awaited"
	claimsOpen    = "open"
	claimsSealed  = "sealed"
)

var errNotHandedOver = errors.New("the claims have not been handed to the rebuilt index")

// durably keeps a store's default from letting a crash take back what was promised.
const durably = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

// createClaims keeps each key as it was given too, for a generation with another normaliser.
// That can merge two keys, so one may have several claims.
func (s *Store) createClaims(view sink.View) string {
	return `CREATE TABLE ` + s.claims(view) + ` (
    key      text        COLLATE "C",
    owner    text        COLLATE "C",
    given    text[]      NOT NULL,
    deadline timestamptz NOT NULL,
    released boolean     NOT NULL DEFAULT false,
    PRIMARY KEY (key, owner)
)`
}

// inClaimsState is a FROM clause with one row while a generation's claims are in a state.
func (s *Store) inClaimsState(view sink.View, state string) string {
	return s.schema.SQL(` FROM {schema}.indexes WHERE nonce = `) + pg.Literal(view.Nonce) + ` AND claims = ` + pg.Literal(state)
}

// reservation is a stored claim.
type reservation struct {
	key, owner     string
	deadline       time.Time
	released, live bool
}

func (s *Store) selectReservations(view sink.View) string {
	return `SELECT key, owner, deadline, released, NOT released AND deadline > clock_timestamp() FROM ` + s.claims(view)
}

func scanReservation(row pgx.CollectableRow) (r reservation, err error) {
	err = row.Scan(&r.key, &r.owner, &r.deadline, &r.released, &r.live)
	return r, err
}

// sighting is what a store holds for a key.
type sighting struct {
	// granted is the deadline of the claim, if it was made.
	granted time.Time
	// rows has the ids of up to two entries.
	rows   []string
	claims []reservation
}

// transact runs statements alone on the key, and apart from a seal. One round trip means that no frozen process can hold the locks.
func (c *claiming) transact(ctx context.Context, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	var state string
	batch.Queue(durably)
	batch.Queue(`SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0)), pg_advisory_xact_lock(hashtext($1), hashtext($2))`, c.index.view.Nonce, c.key)
	batch.Queue(c.store.schema.SQL(`SELECT coalesce((SELECT claims FROM {schema}.indexes WHERE nonce = $1), '')`), c.index.view.Nonce).
		QueryRow(func(row pgx.Row) error { return row.Scan(&state) })
	queue(&batch)
	switch err := c.store.db.SendBatch(ctx, &batch).Close(); {
	case err != nil:
		return c.store.named(pg.WithoutValues(err))
	case state == claimsAwaited:
		return errNotHandedOver
	case state != claimsOpen:
		return errSuperseded
	}
	return nil
}

// try makes the claim if the key is free. The insert sees entries and claims in one snapshot, so the stream cannot slip between them.
func (c *claiming) try(ctx context.Context) (seen sighting, err error) {
	view := c.index.view
	entries, claims := c.store.entries(view), c.store.claims(view)
	err = c.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(`
			WITH granted AS (
				INSERT INTO `+claims+` SELECT $1::text, $2, $3, date_trunc('milliseconds', clock_timestamp() + $4::interval)`+c.store.inClaimsState(view, claimsOpen)+`
				AND NOT EXISTS (SELECT FROM `+entries+` WHERE key = $1) AND NOT EXISTS (SELECT FROM `+claims+` WHERE key = $1)
				RETURNING deadline)
			SELECT (TABLE granted)`, c.key, c.owner, c.Key, c.TTL).
			QueryRow(func(row pgx.Row) error { return row.Scan((*zeronull.Timestamptz)(&seen.granted)) })
		batch.Queue(c.store.selectReservations(view)+` WHERE key = $1`, c.key).Query(func(rows pgx.Rows) (err error) {
			seen.claims, err = pgx.CollectRows(rows, scanReservation)
			return err
		})
		batch.Queue(`SELECT array(SELECT id FROM `+entries+` WHERE key = $1 LIMIT 2)`, c.key).QueryRow(func(row pgx.Row) error { return row.Scan(&seen.rows) })
	})
	return seen, err
}

func (c *claiming) release(ctx context.Context, deadline time.Time) error {
	return c.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(`UPDATE `+c.store.claims(c.index.view)+` SET released = true WHERE key = $1 AND owner = $2 AND deadline = coalesce($3, deadline)`,
			c.key, c.owner, zeronull.Timestamptz(deadline))
	})
}

// forget removes these very claims, and none made since.
func (s *Store) forget(ctx context.Context, view sink.View, claims []reservation) error {
	var batch pgx.Batch
	for _, r := range claims {
		batch.Queue(`DELETE FROM `+s.claims(view)+` WHERE key = $1 AND owner = $2 AND deadline = $3`, r.key, r.owner, r.deadline)
	}
	return s.named(s.db.SendBatch(ctx, &batch).Close())
}

// queueConfirmations ends the claims whose writes have arrived. From here on the entry holds the key.
func queueConfirmations(statements *pgx.Batch, table string, writes []*write) {
	var keys, owners pg.TextArray
	for _, w := range writes {
		if w.takes {
			keys.Add(w.key)
			owners.Add(w.id)
		}
	}
	if keys.Len() > 0 {
		statements.Queue(`DELETE FROM `+table+` c USING unnest($1::text[], $2::text[]) u(key, owner) WHERE c.key = u.key AND c.owner = u.owner`, &keys, &owners)
	}
}
