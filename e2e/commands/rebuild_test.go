package commands_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestRebuildChangesAMappingAndASortKeyWithNoMomentOfMissingRows(t *testing.T) {
	t.Parallel()
	r := allTargets(t)
	r.FillShop(10, 1000)
	r.Up()
	r.Set("search.tables.orders", "{mappings: {properties: {status: {type: keyword}}}}")
	r.Set("analytics.tables.orders", "{order_by: [created_at]}")
	refused := r.Try("setup")
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "shardstream rebuild search")
	require.Contains(t, refused.Stderr, "shardstream rebuild analytics")

	for _, target := range []string{"search", "analytics"} {
		rebuild := r.Spawn("rebuild", target)
		rig.Until(t, "the rebuild has ended", func() bool {
			_, body := r.AskSearch(http.MethodGet, "/"+r.Name+"-orders/_count", "")
			var found struct{ Count int }
			require.NoError(t, json.Unmarshal(body, &found))
			require.Equal(t, 1000, found.Count, "%s", body)
			require.Equal(t, "1000", fmt.Sprint(r.Analytics("SELECT count() AS n FROM " + r.Name + ".orders")[0]["n"]))
			return strings.Contains(rebuild.Log(), "swapped") || strings.Contains(rebuild.Log(), "shardstream:")
		})
		require.Zero(t, rebuild.ExitStatus(), rebuild.Log())
	}
	_, mapping := r.AskSearch(http.MethodGet, "/"+r.Name+".orders.*/_mapping/field/status", "")
	const mappings = `{"status": {"full_name": "status", "mapping": {"status": {"type": "keyword"}}}}`
	require.JSONEq(t, `{"`+r.Name+`.orders.v2": {"mappings": `+mappings+`}}`, string(mapping))
	keys := r.Analytics("SELECT sorting_key FROM system.tables WHERE database = '_" + r.Name +
		"' AND name LIKE 'orders%'")
	require.Len(t, keys, 1)
	require.Contains(t, keys[0]["sorting_key"], "created_at")
	require.Contains(t, r.Must("setup"), "in 0 steps")
	r.EachShard(`UPDATE orders SET status = 'late' WHERE order_id = 3`)
	r.RequireRight()
}

func TestLostTargetsAreRecovered(t *testing.T) {
	t.Parallel()
	r := allTargets(t)
	r.FillShop(10, 300)
	r.Up()
	r.Stores["g1"].Exec("DROP TABLE " + r.EntriesTable("g1", "orders_by_email"))
	r.Stores["g2"].Exec("DROP SCHEMA shardstream__gsi_" + r.Name + " CASCADE")
	mustSearch(t, r, http.MethodDelete, "/"+r.Name+".orders.v1", "")
	r.Analytics("DROP TABLE _" + r.Name + ".orders_v1 SYNC")
	r.EachShard(`DELETE FROM orders WHERE order_id = 3`)
	for _, target := range []string{"gsi", "search", "analytics"} {
		r.Must("rebuild", target, "--timeout", rig.Timeout.String())
	}
	r.RequireRight()
}
