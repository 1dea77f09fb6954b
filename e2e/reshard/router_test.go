package reshard_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestAStaleRoutersUpdateThatMatchesNoRowOnTheOldShardReachesTheNewOne(t *testing.T) {
	w := newShop(t)
	before := w.up().Get("/v1/placement").Body
	stale := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, before)
	}))
	defer stale.Close()
	tenant := w.copyTenant()
	w.do("switch-writes", "finish")

	// The application's role has rights on its table and on nothing of the pipeline's.
	app, shards := rig.NewDatabase(t, nil), map[string]client.Shard{}
	for name, shard := range w.Shards {
		shard.Exec("GRANT SELECT, UPDATE ON orders TO " + app.Role)
		defer shard.Exec("REVOKE ALL ON orders FROM " + app.Role)
		shards[name] = client.Shard{URL: shard.Server.URLFor(app.Role, app.Password, shard.Name)}
	}
	router, err := client.NewRouter(t.Context(), client.New(stale.URL, client.Options{}),
		client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	defer router.Close()
	token, err := router.Write(t.Context(), strconv.Itoa(tenant), func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `UPDATE orders SET status = 'routed' WHERE merchant_id = $1 AND order_id = 1`,
			tenant)
		return err
	})
	require.NoError(t, err)
	require.Equal(t, "s2", token.Shard)
	require.Equal(t, 1, rig.Value[int](w.Shards["s2"], `SELECT count(*) FROM orders WHERE status = 'routed'`))
}

func TestAReadFollowsItsTokenToTheNewShardOnlyWhileThatOwnsTheKey(t *testing.T) {
	w := newShop(t)
	api := w.up()
	key := strconv.Itoa(w.copyTenant())
	var copied string
	rig.Until(t, "the API knows of the move", func() bool {
		copied = api.Get("/v1/placement").Body
		return strings.Contains(copied, `"move"`)
	})
	stale := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, copied)
	}))
	defer stale.Close()
	shards := map[string]client.Shard{"s1": {URL: w.Shards["s1"].URL}, "s2": {URL: w.Shards["s2"].URL}}
	router, err := client.NewRouter(t.Context(), client.New(stale.URL, client.Options{}),
		client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	defer router.Close()

	w.do("switch-writes")
	token, err := client.TakeToken(t.Context(), "s2", w.Shards["s2"].Pool)
	require.NoError(t, err)
	readFrom := func() (database string) {
		require.NoError(t, router.Read(t.Context(), key, token, func(conn *pgx.Conn) error {
			return conn.QueryRow(t.Context(), `SELECT current_database()::text`).Scan(&database)
		}))
		return database
	}
	require.Equal(t, w.Shards["s2"].Name, readFrom())
	w.do("rollback")
	require.Equal(t, w.Shards["s1"].Name, readFrom())
}
