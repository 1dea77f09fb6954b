//go:build long

package reshard_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

func TestTwoShardsBecomeFourUnderWritesAndLookups(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.shop = w.FillShop(40, rig.Scale(4000, 10_000))
	w.WithSearch(nil, "{orders: {}}")
	w.WithAnalytics(nil, "{orders: {}, order_items: {}}")
	w.Set("placement", "{ring: {shards: [s1, s2]}}")
	w.addShard()
	w.addShard()
	w.up()
	writes, stopLookingUp := w.write(rig.Scale(100.0, 1000)), w.lookUp()

	w.Must("reshard", "start", "--placement", w.placementFile("ring: {}"), "--buckets", "2", "--wait")
	w.do("switch-reads")
	status := w.MoveStatus()
	require.Equal(t, []int{8, 8, 0}, []int{status.Units, status.Reads, status.Writes})
	writes.awaitMore()
	w.do("switch-writes")
	writes.awaitMore()
	w.do("finish")

	stopLookingUp()
	done := writes.requireEachWriteOnce()
	for name := range w.Shards {
		require.True(t, slices.ContainsFunc(done, func(write shop.RoutedWrite) bool {
			return write.Shard == name
		}), name)
	}
	w.RequireRight()
	t.Logf("%d writes at %.0f a second",
		len(done), float64(len(done))/done[len(done)-1].Started.Sub(done[0].Started).Seconds())

	// The targets no longer record the old shard as a moved row's source, so a sweep of that shard must spare the row.
	w.Must("backfill", "--shard", "s1", "--shard", "s2")
	w.RequireRight()
}
