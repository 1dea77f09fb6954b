//go:build long

package chaos_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

func TestTargetsEqualTheShardsAfterKillsAtRandomMoments(t *testing.T) {
	t.Parallel()
	seed := seeds(t)[0]
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	r := rig.New(t, rig.Options{})
	// Every rate is in proportion to the rows, so the kills fall into the first load in the same way at either size.
	const merchants = 200
	orders := rig.Scale(50_000, 200_000)
	r.Set("backfill", "{chunk_rows: %d, rows_per_second: %d}", orders/100, orders/8)
	s := r.FillShop(merchants, orders)
	r.Must("setup")
	stopWriting := r.Write(s, &shop.Load{
		Clients: 8, PerSecond: float64(orders) / 250, Orders: orders / merchants * 6 / 5, Seed: seed,
	})

	// A killed process keeps its place in the consumer group for some seconds, so capture is killed more often.
	killsDuringLoad := 0
	targets := r.Start("--roles", "gsi")
	for round := range 8 {
		capture := r.Start("--roles", "capture")
		capture.AwaitLog("streaming")
		time.Sleep(time.Duration(300+random.IntN(1500)) * time.Millisecond)
		capture.Kill()
		if round%4 == 1 {
			targets.Kill()
			targets = r.Start("--roles", "gsi")
		}
		if len(r.Status().Shards[0].Backfills) > 0 {
			killsDuringLoad++
		}
	}
	require.Positive(t, killsDuringLoad)
	targets.Kill()
	all := r.Start()
	r.Wait()
	time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
	all.Kill()
	r.Start()
	stopWriting()
	r.RequireRight()
	require.Greater(t, len(r.IndexEntries("orders_by_email")), orders*9/10)
}
