package lookup_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestClaimsAndTokensStayRightWhileTheirTenantMoves(t *testing.T) {
	t.Parallel()
	r := people(t, uniqueByEmail, rig.Options{Stores: 1})
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	add(r, 2, 2, "existing")
	app := connect(t, r, r.Up())
	pending := app.mustClaim("pending", 2, time.Hour)

	var tokens []client.Token
	check := func(writeOwner, readOwner string) {
		t.Helper()
		email := "written" + strconv.Itoa(len(tokens))
		token := app.mustUse(app.mustClaim(email, 2, time.Hour))
		require.Equal(t, writeOwner, token.Shard)
		// The former tokens name the former owner.
		tokens = append(tokens, token)
		for _, q := range []client.Query{{After: tokens, Rows: true}, {After: tokens, Scatter: true}} {
			found := app.find(email, q)
			require.Len(t, found, 1)
			require.Equal(t, writeOwner, found[0].Shard)
		}
		require.NoError(t, app.router.Read(app.ctx, "2", token, func(conn *pgx.Conn) error {
			return conn.QueryRow(app.ctx, `SELECT FROM people WHERE email = $1`, email).Scan()
		}))
		rig.Until(t, "a plain lookup names "+readOwner, func() bool {
			return app.find("existing", client.Query{})[0].Shard == readOwner
		})
		rig.Until(t, "scatter counts the row once, on "+writeOwner, func() bool {
			found := app.find("existing", client.Query{Scatter: true})
			require.Len(t, found, 1)
			return found[0].Shard == writeOwner
		})
		app.requireRefused(client.ErrTaken, email, 3)
		app.requireRefused(client.ErrTaken, "existing", 3)
		app.requireRefused(client.ErrReserved, "pending", 3)
	}
	r.Must("reshard", "start", "--key", "2", "--to", "s2", "--wait")
	check("s1", "s1")
	r.Must("reshard", "switch-reads")
	check("s1", "s2")
	r.Must("reshard", "switch-writes", "--budget", "2s")
	check("s2", "s2")

	tx := app.stallBeforeCommit(r, "s2", "stalled", 2)
	app.requireRefused(client.ErrReserved, "stalled", 3)
	require.NoError(t, tx.Commit(app.ctx))
	app.requireRefused(client.ErrTaken, "stalled", 3)
	r.Must("reshard", "finish")
	check("s2", "s2")
	app.requireRefused(client.ErrTaken, "pending", 3, app.mustUse(pending))
}
