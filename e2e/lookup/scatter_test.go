package lookup_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestScatterCountsOwnedRowsAndNamesSilentShardsWithNoStore(t *testing.T) {
	t.Parallel()
	r := people(t, uniqueByEmail, rig.Options{Stores: 1})
	s2 := behindProxy(r, "shards.s2", r.Shards["s2"])
	// Both shards hold every tenant, as during a move.
	r.EachShard(`INSERT INTO people SELECT tenant, id, ' Ann'
		FROM generate_series(0, 3) tenant, generate_series(1, 3) id;
		INSERT INTO people SELECT 0, n, n FROM generate_series(10, 3000) n`)
	docs, err := os.ReadFile("../../docs/http-api.md")
	require.NoError(t, err)
	advised := regexp.MustCompile(`(?s)CREATE INDEX.*?;`).FindString(string(docs))
	r.Shards["s1"].Exec(strings.NewReplacer("ON orders", "ON people", "customer_email", "email").
		Replace(advised) + `ANALYZE people`)
	r.Must("setup")
	r.Stores["g1"].Exec(`DROP SCHEMA shardstream__gsi_` + r.Name + ` CASCADE`)
	api := r.Start("--roles", "api")
	app := connect(t, r, api)

	for _, limit := range []int{1, 2, 5, 100} {
		var found []string
		for match, err := range app.All(app.ctx, "by_email",
			client.Key{"ann"}, client.Query{Scatter: true, Limit: limit}) {
			require.NoError(t, err)
			found = append(found, match.Shard+":"+match.ShardKey+match.Key["id"])
		}
		require.Equal(t, "s1:01 s1:02 s1:03 s2:11 s2:12 s2:13 s1:21 s1:22 s1:23 s2:31 s2:32 s2:33",
			strings.Join(found, " "), "limit %d", limit)
	}
	rig.Until(t, "the index that the docs advise is used", func() bool {
		app.find("ann", client.Query{Scatter: true})
		return rig.Value[bool](r.Shards["s1"],
			`SELECT idx_scan > 0 FROM pg_stat_user_indexes WHERE indexrelname = 'orders_by_normalised_email'`)
	})
	_, err = app.Batch(app.ctx, "by_email", []client.Key{{"a"}, {"b"}}, client.Query{Scatter: true})
	require.ErrorIs(t, err, client.ErrBadRequest)

	s2.BlackHole()
	var partial rig.Answer
	rig.Until(t, "s1 answers in time", func() bool {
		partial = api.Lookup("by_email", "ann", "mode=scatter", "timeout=500ms")
		return len(partial.Lagging) == 1
	})
	require.Len(t, holders(t, partial), 6)
	require.False(t, partial.Complete)
	require.Equal(t, []string{"s2", "unanswered"}, []string{partial.Lagging[0].Shard, partial.Lagging[0].Reason})
	requireProblem(t, http.StatusServiceUnavailable, "silent",
		api.Lookup("by_email", "nobody", "mode=scatter", "timeout=200ms"))
	s2.Refuse()
	for _, err = range app.All(app.ctx, "by_email", client.Key{"ann"}, client.Query{Scatter: true}) {
		break
	}
	require.ErrorIs(t, err, client.ErrIncomplete)
	s2.Restore()
}
