package indexes_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/client"
)

func TestAWalkMeetsEachUnchangedRowOnceWhateverIsWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, `
		CREATE TABLE orders (tenant int, id int, email text, rank int, title text, PRIMARY KEY (tenant, id));
		CREATE TABLE refunds (LIKE orders INCLUDING ALL)`, `{
		recent: {order_by: [rank], from: [{table: orders, columns: [email]}, {table: refunds, columns: [email]}]},
		titles: {table: orders, columns: [email], order_by: [title]}, plain: {table: orders, columns: [email]}}`)
	r.Set("tables.refunds", "{shard_key: tenant, replica_identity: key}")
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	// Every rank is on both tables. Ids below 200 stay as they are.
	s1.Exec(`INSERT INTO orders SELECT 1, n, 'ann', n / 2, repeat('é', 2000) || n FROM generate_series(100, 129) n;
		INSERT INTO orders SELECT 1, n, 'ann', n / 4 FROM generate_series(200, 229) n;
		INSERT INTO orders VALUES (1, 999, 'ann:', 55), (1, 998, 'an', 55), (1, 997, 'ann\=', 55)`)
	s2.Exec(`INSERT INTO refunds SELECT 2, n, 'ann', n / 2 FROM generate_series(100, 129) n;
		INSERT INTO refunds SELECT 2, n, 'ann', n / 4 FROM generate_series(200, 229) n`)
	api := r.Up()
	var ascending []string
	for id := 100; id < 130; id += 2 {
		for _, table := range []string{"orders", "refunds"} {
			ascending = append(ascending, fmt.Sprint(table, " ", id), fmt.Sprint(table, " ", id+1))
		}
	}
	app := client.New(api.URL(), client.Options{})
	for _, query := range []client.Query{{}, {Descending: true}, {Descending: true, Scatter: true}} {
		var met []string
		query.Limit = 13
		for match, err := range app.All(t.Context(), "recent", client.Key{"ann"}, query) {
			require.NoError(t, err)
			if id, _ := strconv.Atoi(match.Key["id"]); id < 200 {
				met = append(met, match.Table+" "+match.Key["id"])
			}
			if len(met)%20 == 1 {
				r.EachShard(`UPDATE orders SET rank = 45 + random() * 25 WHERE id BETWEEN 200 AND 299;
					UPDATE refunds SET rank = 45 + random() * 25 WHERE id >= 200`)
				r.Wait()
			}
		}
		if query.Descending {
			slices.Reverse(met)
		}
		require.Equal(t, ascending, met, "%+v", query)
	}
	r.RequireRight()
	r.Must("verify")

	page, err := app.Lookup(t.Context(), "recent", client.Key{"ann"}, client.Query{Gt: new("70"), Lte: new("99")})
	require.NoError(t, err)
	require.Empty(t, page.Matches)
	require.Len(t, walk(t, api, "titles", "ann", "prefix=%C3%A9", "limit=7"), 30, "long values sort by their start")
	printed := r.Must("lookup", "recent", "ann", "--order", "desc", "--lt", "99", "--limit", "2")
	require.Equal(t, 2, strings.Count(printed, `"id"`))

	next := api.Lookup("recent", "ann", "limit=1").Next
	requireStatus(t, http.StatusBadRequest, "for this index and order",
		api.Lookup("recent", "ann", "order=desc", "cursor="+next))
	requireStatus(t, http.StatusBadRequest, "for this index and order", api.Lookup("titles", "ann", "cursor="+next))
	requireStatus(t, http.StatusBadRequest, "asc or desc", api.Lookup("recent", "ann", "order=newest"))
	for _, mode := range modes {
		requireStatus(t, http.StatusBadRequest, "has no order_by", api.Lookup("plain", "ann", "gte=1", mode))
		requireStatus(t, http.StatusBadRequest, "holds no text", api.Lookup("recent", "ann", "prefix=5", mode))
		requireStatus(t, http.StatusBadRequest, "gte: ", api.Lookup("recent", "ann", "gte=five", mode))
		requireStatus(t, http.StatusBadRequest, "1,000 bytes",
			api.Lookup("titles", "ann", "lt="+strings.Repeat("a", 1100), mode))
	}
}

func TestARowIsListedOnceWhileALargeTransactionSortsItAnew(t *testing.T) {
	for _, identity := range []string{"full", "key"} {
		t.Run(identity, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, `CREATE TABLE orders (tenant int, id int, email text, rank int, PRIMARY KEY (tenant, id))`,
				`{recent: {table: orders, columns: [email], order_by: [rank]}}`)
			r.Set("tables.orders", "{shard_key: tenant, replica_identity: %s}", identity)
			s1 := r.Shards["s1"]
			s1.Exec(`INSERT INTO orders VALUES (1, 1, 'ann', 1)`)
			api := r.Up()
			s1.Exec(`UPDATE orders SET rank = 2; INSERT INTO orders SELECT 1, n, n, n FROM generate_series(2, 60000) n`)
			for done := false; !done; {
				done = len(api.Lookup("recent", "60000").Matches) > 0
				require.Len(t, api.Lookup("recent", "ann").Matches, 1)
			}
			require.Equal(t, []string{"1"}, rowsOf(t, api.Lookup("recent", "ann", "gte=2")))
		})
	}
}
