package lookup_test

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func storedClaims(r *rig.Rig, store string) int {
	schema := "shardstream__gsi_" + r.Name
	return rig.Value[int](r.Stores[store], `SELECT count(*) FROM `+schema+`.claims_`+rig.Value[string](r.Stores[store],
		`SELECT nonce FROM `+schema+`.indexes`)+` WHERE key <> '\!'`)
}

func awaitDeadline(r *rig.Rig, claim client.Claim) {
	rig.Until(r.T, "the deadline has passed", func() bool {
		return rig.Value[bool](r.Shards["s1"], `SELECT now() > $1`, claim.Deadline)
	})
}

func TestAClaimIsRetriedReleasedConfirmedAndFreed(t *testing.T) {
	t.Parallel()
	r := people(t, uniqueByEmail, rig.Options{Stores: 1})
	add(r, 9, 1, "old")
	r.Must("setup")
	letGo := holdBack(r, "g1")
	api := r.Start()
	app := connect(t, r, api)
	app.requireRefused(client.ErrIncomplete, "old", 1)
	letGo()
	r.Wait()
	app.requireRefused(client.ErrTaken, "OLD", 1)

	created := api.Request(http.MethodPost, claimsPath, `{"key": "Ann", "owner": ["1", "1"], "ttl": "1h"}`)
	require.Equal(t, http.StatusCreated, created.Status, created.Body)
	retried := api.Request(http.MethodPost, claimsPath+"?timeout=1m",
		`{"key": "Ann", "owner": ["1", "1"], "ttl": "1h"}`)
	require.Equal(t, http.StatusOK, retried.Status)
	require.Equal(t, created.Body, retried.Body)
	requireProblem(t, http.StatusConflict, "reserved",
		api.Request(http.MethodPost, claimsPath, `{"key": " ann", "owner": ["1", "2"]}`))
	require.Equal(t, http.StatusNoContent,
		api.Request(http.MethodDelete, claimsPath+"?key=ann&owner=2&owner=1", "").Status)
	app.requireRefused(client.ErrReserved, "ann", 2)

	first := app.mustClaim("ann", 1, time.Hour)
	require.NoError(t, app.Release(app.ctx, first))
	second := app.mustClaim("ann", 1, time.Hour)
	require.NoError(t, app.Release(app.ctx, first), "a late repeat")
	app.requireRefused(client.ErrReserved, "ann", 2)
	require.NoError(t, app.Release(app.ctx, second))

	token := app.mustUse(app.mustClaim("ann", 2, time.Hour))
	confirmed := app.mustClaim("ann", 2, time.Hour)
	require.True(t, confirmed.Confirmed)
	_, err := app.use(confirmed)
	require.ErrorIs(t, err, client.ErrClaimExpired)
	require.Zero(t, storedClaims(r, "g1"))
	app.requireRefused(client.ErrTaken, "ann", 3, token)
	r.Shards["s1"].Exec(`DELETE FROM people`)
	token, err = client.TakeToken(app.ctx, "s1", r.Shards["s1"].Pool)
	require.NoError(t, err)
	third := app.mustClaim("ann", 3, time.Hour, token)

	// The owner uses its claim and gives the key up, unseen by the store. The old claim must not pass for a new one.
	released := app.mustClaim("bob", 4, time.Hour)
	require.NoError(t, app.Release(app.ctx, released))
	letGo = holdBack(r, "g1")
	app.mustUse(released) // as if it had begun before the release
	app.requireUndecided("bob", 5)
	app.mustUse(third)
	app.write(3, nil)
	app.requireUndecided("ann", 3)
	letGo()
	require.True(t, app.mustClaim("ann", 3, time.Hour).Deadline.After(third.Deadline))
	app.requireRefused(client.ErrReserved, "ann", 5)
	app.requireRefused(client.ErrTaken, "bob", 5)

	awaitDeadline(r, app.mustClaim("abandoned", 6, time.Millisecond))
	connect(t, r, r.Start("--roles", "api")).requireRefused(client.ErrTaken, "old", 1)
	rig.Until(t, "only the live claim is left", func() bool { return storedClaims(r, "g1") == 1 })
}

// contend has a hundred clients claim an email at once, and gives the claims that were granted.
func (a *application) contend(email string, firstTenant int, ttl time.Duration) (granted []client.Claim) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	for tenant := firstTenant; tenant < firstTenant+100; tenant++ {
		clients.Go(func() {
			claim, err := a.claim(email, tenant, ttl)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				granted = append(granted, claim)
			} else {
				assert.True(a.t, errors.Is(err, client.ErrReserved) || errors.Is(err, client.ErrTaken), "%v", err)
			}
		})
	}
	clients.Wait()
	return granted
}

// stallBeforeCommit leaves a transaction open that has passed its check, and waits out the deadline.
func (a *application) stallBeforeCommit(r *rig.Rig, shard, email string, tenant int) pgx.Tx {
	for ttl := 200 * time.Millisecond; ; ttl *= 2 { // until the machine is fast enough
		claim := a.mustClaim(email, tenant, ttl)
		tx := begin(a.t, r.Shards[shard], setEmail, tenant, email)
		err := claim.Check(a.ctx, tx)
		awaitDeadline(r, claim)
		if err == nil {
			return tx
		}
		require.ErrorIs(a.t, err, client.ErrClaimExpired)
		require.NoError(a.t, tx.Rollback(a.ctx))
	}
}

func TestOnlyOneOfAHundredClaimantsCommitsThoughTheWinnerStalls(t *testing.T) {
	t.Parallel()
	r := people(t, uniqueByEmail, rig.Options{})
	r.Must("setup")
	r.Start("--roles", "capture,gsi")
	api := r.Start("--roles", "api")
	r.Wait()
	app := connect(t, r, api)
	require.Len(t, app.contend("prompt", 100, time.Hour), 1)

	late := app.mustClaim("stalls before its check", 1, time.Millisecond)
	awaitDeadline(r, late)
	successors := app.contend("stalls before its check", 200, time.Hour)
	require.Len(t, successors, 1)
	_, err := app.use(late)
	require.ErrorIs(t, err, client.ErrClaimExpired)
	app.mustUse(successors[0])

	const email = "stalls after its check"
	tx := app.stallBeforeCommit(r, "s1", email, 2)
	require.Empty(t, app.contend(email, 300, time.Hour))
	api.Kill()
	app = connect(t, r, r.Start("--roles", "api"))
	app.requireRefused(client.ErrReserved, "prompt", 3)
	app.requireRefused(client.ErrReserved, email, 3)
	_, err = tx.Exec(app.ctx, `PREPARE TRANSACTION '`+r.Name+`'`)
	require.NoError(t, err)
	_, err = app.claim(email, 3, time.Hour)
	letGo := holdBack(r, "g1", "g2")
	r.Shards["s1"].Exec(`COMMIT PREPARED '` + r.Name + `'`)
	require.ErrorIs(t, err, client.ErrReserved)
	app.requireUndecided(email, 3)
	letGo()
	app.requireRefused(client.ErrTaken, email, 3)

	tx = app.stallBeforeCommit(r, "s2", "rolls back", 5)
	app.requireRefused(client.ErrReserved, "rolls back", 6)
	// A writer that began after the deadline was seen to pass does not hold the claim up.
	begin(t, r.Shards["s2"], setEmail, 7, "unrelated")
	app.requireRefused(client.ErrReserved, "rolls back", 6)
	require.NoError(t, tx.Rollback(app.ctx))
	app.mustClaim("rolls back", 6, time.Hour)
}

func TestKeysWrittenTwiceWithoutAClaimAreListedUntilMended(t *testing.T) {
	t.Parallel()
	r := people(t, uniqueByEmail+`, plain: {table: people, columns: [email]}`, rig.Options{Stores: 1})
	for tenant, email := range []string{"ann", "ANN", "bob", "carl"} {
		add(r, tenant, 1, email)
	}
	r.Up()
	duplicates := func() []rig.Duplicates {
		r.Wait()
		return r.Status().Targets[0].Duplicates
	}
	add(r, 5, 1, "bob")
	found := duplicates()
	require.Len(t, found, 1)
	require.Equal(t, "by_email", found[0].Index)
	require.Equal(t, 2, found[0].Keys)
	require.Len(t, found[0].Examples, 2)
	verified := r.Try("verify", "--repair")
	require.Equal(t, 1, verified.Status)
	require.Contains(t, verified.Stdout, "Unique index by_email has 2 keys")

	r.Shards["s2"].Exec(`UPDATE people SET email = 'anne' WHERE tenant = 1`)
	rows := duplicates()[0].Examples[0]
	require.Equal(t, []string{"s1", "s2"}, []string{rows[0].Shard, rows[1].Shard})
	require.JSONEq(t, `{"tenant": "5", "id": "1"}`, string(rows[1].Key))

	r.Shards["s1"].Exec(`INSERT INTO people (tenant, id, email)
		SELECT 0, 10 + n, 'twice ' || n / 2 FROM generate_series(0, 7) n`)
	found = duplicates()
	require.Equal(t, 5, found[0].Keys)
	require.Len(t, found[0].Examples, 3, "status counts every key, and shows only a few")
	r.Shards["s1"].Exec(`TRUNCATE people`)
	require.Empty(t, duplicates())
}
