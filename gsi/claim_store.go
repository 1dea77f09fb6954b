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

// transact runs statements alone on some keys, and apart from a seal. One round trip means that no frozen process can hold the locks.
func (s *Store) transact(ctx context.Context, view sink.View, keys *pg.TextArray, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	var state string
	batch.Queue(durably)
	batch.Queue(`SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0))`, view.Nonce)
	// Taking them in order rules out a deadlock.
	batch.Queue(`SELECT count(pg_advisory_xact_lock(hashtext($1), hash)) FROM (SELECT hashtext(unnest($2::text[])) ORDER BY 1) keys(hash)`, view.Nonce, keys)
	batch.Queue(s.schema.SQL(`SELECT coalesce((SELECT claims FROM {schema}.indexes WHERE nonce = $1), '')`), view.Nonce).
		QueryRow(func(row pgx.Row) error { return row.Scan(&state) })
	queue(&batch)
	switch err := s.db.SendBatch(ctx, &batch).Close(); {
	case err != nil:
		return s.named(pg.WithoutValues(err))
	case state == claimsAwaited:
		return errNotHandedOver
	case state != claimsOpen:
		return errSuperseded
	}
	return nil
}

func (c *claiming) release(ctx context.Context, deadline time.Time) error {
	var keys pg.TextArray
	keys.AddString(c.key)
	return c.store.transact(ctx, c.index.view, &keys, func(batch *pgx.Batch) {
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
