package store

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// The claims have a marker of their own, as one more claim. Its given holds the transaction that wrote it and the
// database's OID. While it is absent or a copy, the claims are in doubt: some may be lost whose owners have yet to
// write, so none is granted.
//
// What bounds the lost claims is the index's horizon, which the shards keep. No claim is handed out with a later
// deadline. A doubt begins with a marker that is not released and has the horizon of that moment as its deadline.
// It ends as any claim lapses, and the marker is then released.

func horizonName(index string) string { return "claims of " + index }

// ExtendHorizon records on the shards that claims with deadlines up to a time may have been handed out.
func (ix *Index) ExtendHorizon(ctx context.Context, until time.Time) error {
	return ix.store.shards.Mirror(ctx, horizonName(ix.View.Name), source.Mirrored{Version: until.UnixMilli()})
}

const claimsStampSQL = `ARRAY[` + transactionSQL + `, ` + databaseSQL + `]`

// markClaimsSQL writes the marker, for each row of a FROM clause, or once if that is empty.
func (t tables) markClaimsSQL(deadline, released, from string) string {
	return `INSERT INTO ` + t.claims + ` AS c
SELECT ` + markerKeySQL + `, '', ` + claimsStampSQL + `, ` + deadline + `, ` + released + from + `
ON CONFLICT (key, owner) DO UPDATE
SET given = excluded.given, deadline = excluded.deadline, released = excluded.released`
}

func (t tables) trustClaimsSQL(from string) string {
	return t.markClaimsSQL("'9999-01-01'", "true", from)
}

func (t tables) doubtClaimsSQL() string {
	return `DELETE FROM ` + t.claims + ` WHERE key = ` + markerKeySQL
}

const isClaimsMarkerSQL = `c.key = ` + markerKeySQL + ` AND c.given = ARRAY[c.xmin::text, ` + databaseSQL + `]`

// claimsTrustedSQL is a condition.
func (t tables) claimsTrustedSQL() string {
	return `EXISTS (SELECT FROM ` + t.claims + ` c WHERE ` + isClaimsMarkerSQL + ` AND released)`
}

// unmarkedSQL is a condition that holds for an index of an earlier release, until it has its markers.
func (ix *Index) unmarkedSQL() string {
	return ix.store.schema.SQL(`EXISTS (SELECT FROM {schema}.indexes WHERE nonce = `) + pg.Literal(ix.View.Nonce) +
		` AND view ->> 'marked' IS NULL)`
}

// trustNewClaimsStep spares a new index the doubt, if no claim has ever been handed out under its name.
func (s *Store) trustNewClaimsStep(view sink.View) managed.Step {
	return managed.Step{
		Text: "-- open the claims of index " + view.Name + ", unless the shards know of earlier ones",
		Run: func(ctx context.Context) error {
			horizon, unanswered := s.shards.Mirrored(ctx, horizonName(view.Name))
			if unanswered == nil && horizon.Version == 0 {
				return pg.Exec(ctx, s.db, s.tablesOf(view).trustClaimsSQL(""))
			}
			return nil
		},
	}
}

// Doubt is the state of claims of which some may be lost.
type Doubt struct {
	// Claim stands for all that may be lost. It is Released once the doubt has ended.
	Claim
	// Stamp tells this doubt from a later one.
	Stamp string
}

// Doubt gives the doubt about the claims, and begins it if this is the first to ask since the loss.
func (ix *Index) Doubt(ctx context.Context) (Doubt, error) {
	read := func() (Doubt, error) {
		return pg.One[Doubt](ctx, ix.store.db, `SELECT key, owner, deadline, released, deadline > clock_timestamp(),
			given[1] FROM `+ix.claims+` c WHERE `+isClaimsMarkerSQL)
	}
	if doubt, err := read(); err == nil || pg.IgnoreNoRows(err) != nil {
		return doubt, ix.store.Blame(err)
	}
	horizon, err := ix.store.shards.Mirrored(ctx, horizonName(ix.View.Name))
	if err != nil {
		return Doubt{}, err
	}
	err = pg.Exec(ctx, ix.store.db, ix.markClaimsSQL("$1", "false", "")+` WHERE NOT (`+isClaimsMarkerSQL+`)`,
		time.UnixMilli(horizon.Version))
	if err != nil {
		return Doubt{}, ix.store.Blame(err)
	}
	doubt, err := read()
	return doubt, ix.store.Blame(err)
}

// EndDoubt lets claims be granted again, unless they have been lost once more since the doubt began.
func (ix *Index) EndDoubt(ctx context.Context, doubt Doubt) error {
	return ix.store.Blame(pg.Exec(ctx, ix.store.db, `UPDATE `+ix.claims+` c SET released = true, given = `+
		claimsStampSQL+` WHERE `+isClaimsMarkerSQL+` AND given[1] = $1`, doubt.Stamp))
}

// Holds tells whether the store still has this very claim, among claims that are not in doubt.
func (ix *Index) Holds(ctx context.Context, key, owner string, deadline time.Time) (bool, error) {
	held, err := pg.Value[bool](ctx, ix.store.db, `SELECT (`+ix.claimsTrustedSQL()+` OR `+ix.unmarkedSQL()+`)
		AND EXISTS (SELECT FROM `+ix.claims+` WHERE key = $1 AND owner = $2 AND deadline = $3)`, key, owner, deadline)
	return held, ix.store.Blame(err)
}
