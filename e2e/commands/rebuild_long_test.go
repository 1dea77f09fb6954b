//go:build long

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
