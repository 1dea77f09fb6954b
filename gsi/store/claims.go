package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/shardstream/shardstream/internal/pg"
)

// The states of a generation's claims, in the order in which it passes through them. They are stored.
const (
	// claimsAwaited means that the previous generation's claims have yet to be transferred, so none can be granted.
	claimsAwaited = "awaited"
	claimsOpen    = "open"
	// claimsSealed means that the claims are being transferred to the next generation, so no more can be granted.
	claimsSealed = "sealed"
)

// ErrNotTransferred means that a rebuilt index needs TransferClaims before it can grant or release a claim.
var ErrNotTransferred = errors.New("the claims have not been handed to the rebuilt index")

// commitDurably overrides a store's synchronous_commit=off, under which a crash could lose a claim that was granted.
const commitDurably = `SELECT set_config('synchronous_commit', 'on', true)
	WHERE current_setting('synchronous_commit') = 'off'`

// claimsColumns keep each key in the form that the caller gave too, so that a generation with other normalisers
// can work out its own form. That can merge two keys, which is why one key may have several claims.
const claimsColumns = ` (
    key      text        COLLATE "C",
    owner    text        COLLATE "C",
    given    text[]      NOT NULL,
    deadline timestamptz NOT NULL,
    released boolean     NOT NULL DEFAULT false,
    PRIMARY KEY (key, owner)
)`

// Claim is a stored reservation of a key for a row. Owner is the row's id, after its table's OwnerPrefix.
type Claim struct {
	Key, Owner string
	Deadline   time.Time
	Released   bool
	// Live is set if it is neither released nor past its deadline on the store's clock.
	Live bool
}

func (ix *Index) selectClaimsSQL() string {
	return `SELECT key, owner, deadline, released, NOT released AND deadline > clock_timestamp() FROM ` + ix.claims
}

// whileClaimsAre gives a FROM clause that has one row while the claims are in a state, and otherwise none.
func (ix *Index) whileClaimsAre(state string) string {
	return ix.store.schema.SQL(` FROM {schema}.indexes WHERE nonce = `) + pg.Literal(ix.View.Nonce) +
		` AND claims = ` + pg.Literal(state)
}

// withKeysLocked runs statements in a transaction that excludes every other on the same keys, and any change of the
// claims' state. It is sent in one round trip, so a process that freezes cannot be left holding the locks.
func (ix *Index) withKeysLocked(ctx context.Context, keys []string, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	var state string
	batch.Queue(commitDurably)
	batch.Queue(`SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0))`, ix.View.Nonce)
	// Taking the keys' locks in order rules out a deadlock.
	batch.Queue(`SELECT count(pg_advisory_xact_lock(hashtext($1), hash))
		FROM (SELECT hashtext(unnest($2::text[])) ORDER BY 1) keys(hash)`, ix.View.Nonce, keys)
	batch.Queue(ix.store.schema.SQL(`SELECT coalesce((SELECT claims FROM {schema}.indexes WHERE nonce = $1), '')`),
		ix.View.Nonce).QueryRow(func(row pgx.Row) error { return row.Scan(&state) })
	queue(&batch)
	switch err := ix.store.db.SendBatch(ctx, &batch).Close(); {
	case err != nil:
		return ix.store.Blame(pg.WithoutValues(err))
	case state == claimsAwaited:
		return ErrNotTransferred
	case state != claimsOpen:
		return ErrSuperseded
	}
	return nil
}

// ReleaseClaim marks an owner's claim as released. Unless the deadline is zero, the claim must have that one.
func (ix *Index) ReleaseClaim(ctx context.Context, key, owner string, deadline time.Time) error {
	return ix.withKeysLocked(ctx, []string{key}, func(batch *pgx.Batch) {
		batch.Queue(`UPDATE `+ix.claims+` SET released = true
			WHERE key = $1 AND owner = $2 AND deadline = coalesce($3, deadline)`,
			key, owner, zeronull.Timestamptz(deadline))
	})
}

// ExpiredClaims lists, up to a limit, the claims that are past their deadline on the store's clock.
func (ix *Index) ExpiredClaims(ctx context.Context, limit int) ([]Claim, error) {
	return pg.All[Claim](ctx, ix.store.db, ix.selectClaimsSQL()+` WHERE deadline < now() AND key <> $2 LIMIT $1`,
		limit, markerKey)
}

// DeleteClaims removes these very claims. One that the same owner has made since has another deadline, and stays.
func (ix *Index) DeleteClaims(ctx context.Context, claims []Claim) error {
	var batch pgx.Batch
	for _, c := range claims {
		batch.Queue(`DELETE FROM `+ix.claims+` WHERE key = $1 AND owner = $2 AND deadline = $3`,
			c.Key, c.Owner, c.Deadline)
	}
	return ix.store.Blame(ix.store.db.SendBatch(ctx, &batch).Close())
}

// queueConfirmations ends the claims whose writes have arrived in one of the index's parts. From this transaction on,
// the entry holds the key. It comes before the writes.
func (ix *Index) queueConfirmations(statements *pgx.Batch, p *part, packed *pack) {
	var keys, ids pg.TextArray
	for _, w := range packed.writes {
		if w.takesKey {
			keys.Add(w.key)
			ids.Add(w.id)
		}
	}
	confirm := `DELETE FROM ` + ix.claims + ` c USING unnest($1::text[], $2::text[]) u(key, id)
		WHERE c.key = u.key AND c.owner = $3 || u.id`
	if keys.Len() > 0 {
		statements.Queue(confirm, &keys, &ids, p.OwnerPrefix(p.View.Table))
	}
	// An update that leaves the key alone must not confirm a claim: the row may be about to give the key up, and the
	// claim may be for taking it back afterwards.
	if r := &packed.byID; r.owners.Len() > 0 {
		statements.Queue(confirm+` AND NOT EXISTS (SELECT FROM `+p.entries+` e WHERE e.key = u.key AND e.id = u.id)`,
			&r.taken, &r.owners, p.OwnerPrefix(p.View.Table))
	}
}
