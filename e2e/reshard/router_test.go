package reshard_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestAStaleRoutersUpdateThatMatchesNoRowOnTheOldShardReachesTheNewOne(t *testing.T) {
	w := newShop(t)
	before := w.up().Get("/v1/placement").Body
	stale := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, before) }))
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
	router, err := client.NewRouter(t.Context(), client.New(stale.URL, client.Options{}), client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	defer router.Close()
	token, err := router.Write(t.Context(), strconv.Itoa(tenant), func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `UPDATE orders SET status = 'routed' WHERE merchant_id = $1 AND order_id = 1`, tenant)
		return err
	})
	require.NoError(t, err)
	require.Equal(t, "s2", token.Shard)
	require.Equal(t, 1, rig.Value[int](w.Shards["s2"], `SELECT count(*) FROM orders WHERE status = 'routed'`))
}
