package lookup_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestClaimsSurviveRebuildsThatChangeTheStoresAndTheNormaliser(t *testing.T) {
	t.Parallel()
	r := people(t, `by_email: {table: people, columns: [email], unique: true}`, rig.Options{})
	app := connect(t, r, r.Up())
	var claims []client.Claim
	claimAnother := func() {
		n := len(claims)
		claims = append(claims, app.mustClaim(fmt.Sprint("User", n), n, time.Hour))
		app.requireRefused(client.ErrReserved, fmt.Sprint("User", n/2), -2)
	}
	for range 10 {
		claimAnother()
	}

	// With no claim made meanwhile, the rebuild itself has to copy the claims to the new generation.
	r.Set("gsi.indexes.by_email.normalize", "[lower]")
	r.Must("rebuild", "gsi")
	app.requireRefused(client.ErrReserved, "USER3", -2)

	r.AddStore(nil)
	r.Set("gsi.stores.g2.retiring", "true")
	duringRebuild(t, r, claimAnother)
	for n := range claims {
		app.requireRefused(client.ErrReserved, fmt.Sprint("user", n), -2)
	}
	require.Equal(t, claims[4].Deadline, app.mustClaim("User4", 4, time.Hour).Deadline)
	app.requireRefused(client.ErrTaken, "user4", -2, app.mustUse(claims[4]))
}

func TestANewStoreThatIsBehindGrantsNoClaimThoughTheRebuildIsKilled(t *testing.T) {
	t.Parallel()
	r := people(t, uniqueByEmail, rig.Options{Stores: 1})
	app := connect(t, r, r.Up())
	indexes, used, pending := "shardstream__gsi_"+r.Name+".indexes", emailOn(t, "g2", 0), emailOn(t, "g2", 1)
	app.mustClaim(pending, 1, time.Hour)

	// The swap stops at this trigger, when the new generation is complete.
	g1, g2 := r.Stores["g1"], r.AddStore(nil)
	g1.Exec(`CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
		CREATE TRIGGER pause BEFORE UPDATE ON ` + indexes + ` FOR EACH ROW EXECUTE FUNCTION pause()`)
	swap := begin(t, g1, `SELECT pg_advisory_xact_lock(7)`)
	rebuild := r.Spawn("rebuild", "gsi")
	rig.Until(t, "the swap has begun", func() bool {
		return rig.Value[bool](g1, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
			AND wait_event = 'advisory' AND query LIKE 'UPDATE%')`)
	})
	behind := begin(t, g2, `LOCK shardstream__gsi_`+r.Name+`.entries_`+
		rig.Value[string](g2, `SELECT nonce FROM `+indexes)+` IN EXCLUSIVE MODE`)
	app.requireRefused(client.ErrTaken, used, 3, app.mustUse(app.mustClaim(used, 2, time.Hour)))
	require.NoError(t, swap.Rollback(app.ctx))
	rig.Until(t, "the new generation is served", func() bool { return r.EntriesTable("g2", "by_email") != "" })
	rebuild.Kill()

	rig.Until(t, "claims go to the new generation", func() bool {
		_, err := app.Claim(within(t, time.Second), "by_email",
			client.Key{used}, owner(3), client.ClaimOptions{MaxStaleness: time.Hour})
		require.Error(t, err)
		return !errors.Is(err, client.ErrTaken)
	})
	app.requireUndecided(used, 3)
	require.NoError(t, behind.Rollback(app.ctx))
	app.requireRefused(client.ErrTaken, used, 3)
	app.requireRefused(client.ErrReserved, pending, 3)
	app.mustClaim(emailOn(t, "g2", 2), 3, time.Hour)
}
