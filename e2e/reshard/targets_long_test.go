//go:build long

package reshard_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestASlotIsLostBeforeTheCutoverAndAnotherAfterIt(t *testing.T) {
	w := newShop(t)
	w.Must("setup")
	coordinator := w.Start("--roles", "gsi,reshard")
	capture := w.Start("--roles", "capture")
	w.Wait()
	tenant := w.copyTenant()
	// The epoch cannot tell one copy from the next: it rises a moment before the phase goes back.
	copies := func() int { return strings.Count(coordinator.Log(), `"phase":"ready"`) }
	deleteInGap := func(shard string, order int) {
		before := copies()
		capture.Stop()
		w.dropSlot(shard)
		w.Shards[shard].Exec(`DELETE FROM orders WHERE merchant_id = $1 AND order_id = $2`, tenant, order)
		capture = w.Start("--roles", "capture")
		rig.Until(t, "the copy is made again", func() bool { return copies() > before })
		w.awaitReady()
	}

	deleteInGap("s1", 1)
	w.do("switch-writes")
	require.Equal(t, 19, w.orders("s2", tenant))
	deleteInGap("s2", 2)
	require.Equal(t, 18, w.orders("s1", tenant), "a rollback would be right")
	require.Equal(t, 18, w.entriesOf("orders_by_email", tenant))
	w.do("finish")
	w.RequireRight()
}
