package commands_test

import (
	"net/http"
	"testing"

	"github.com/shardstream/shardstream/e2e/rig"
)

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
