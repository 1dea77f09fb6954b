package reshard_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestAJobOverAllTenantsAndAStaleReaderAreRightThroughoutAMove(t *testing.T) {
	w := newMoving(t, `ALTER TABLE things ADD runs int NOT NULL DEFAULT 0`, captured)
	before := w.up().Get("/v1/placement").Body
	stale := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, before)
	}))
	defer stale.Close()
	// The application's role has rights on its table and on nothing of the pipeline's.
	app, conns, shards := rig.NewDatabase(t, nil), map[string]*pgx.Conn{}, map[string]client.Shard{}
	for name, shard := range w.Shards {
		shard.Exec("GRANT SELECT, UPDATE ON things TO " + app.Role)
		defer shard.Exec("REVOKE ALL ON things FROM " + app.Role)
		shards[name] = client.Shard{URL: shard.Server.URLFor(app.Role, app.Password, shard.Name)}
		conns[name] = stacktest.Connect(t, shards[name].URL)
	}
	router, err := client.NewRouter(t.Context(), client.New(stale.URL, client.Options{}),
		client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	defer router.Close()
	read := func() (runs []int) {
		require.NoError(t, router.Read(t.Context(), "2", client.Token{}, func(conn *pgx.Conn) error {
			return conn.QueryRow(t.Context(), `SELECT array_agg(runs) FROM things WHERE tenant = 2`).Scan(&runs)
		}))
		return runs
	}
	job := func(between func()) {
		for _, shard := range []string{"s2", "s1"} {
			w.exec(conns[shard], "BEGIN; SELECT %s(); UPDATE things SET runs = runs + 1 WHERE %s(tenant)",
				w.app("hold_cutovers"), w.app("owns"))
			if shard == "s2" {
				between()
			}
		}
		for _, conn := range conns {
			w.exec(conn, "COMMIT")
		}
	}

	job(func() {})
	w.Must(moveTenant2...)
	w.requireNotOwner(w.try("s2", `UPDATE things SET runs = runs + 1`), "s1")
	// A cutover here would take the tenant to the shard that the job has already been to.
	var switching *rig.Process
	job(func() {
		switching = w.Spawn(moveCommand("switch-writes")...)
		w.awaitWaiting("a transaction on s2 has called hold_cutovers")
	})
	require.Zero(t, switching.ExitStatus(), switching.Log())
	job(func() {})
	require.Equal(t, []int{3, 3}, read())
	w.Must("reshard", "finish", "--grace", "1ms")
	job(func() {})
	require.Equal(t, []int{4, 4}, read())
	for _, shard := range w.Shards {
		require.Equal(t, []int{4}, rig.Column[int](shard, `SELECT DISTINCT runs FROM things`))
	}
}
