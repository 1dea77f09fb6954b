package e2e_test

import (
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

func TestLookupFindsOrdersThatExistedAndOrdersWrittenSince(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Set("placement", "{ring: {}}")
	s := r.FillShop(10, 1000)
	api := r.Up()
	r.RequireRight()

	r.Shards[s.ShardOf(4)].Exec(`INSERT INTO orders VALUES (4, 9007199254740993, ' Ann@Example.com', 'Ann', 'paid', 12.50)`)
	r.Wait()
	answer := api.Lookup("orders_by_email", "ANN@example.com ", "rows=true")
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	require.True(t, answer.Complete)
	require.EqualValues(t, 1, answer.Epoch)
	require.Len(t, answer.Matches, 1)
	match := answer.Matches[0]
	require.Equal(t, s.ShardOf(4), match.Shard)
	require.Equal(t, "4", match.ShardKey)
	require.Equal(t, map[string]string{"merchant_id": "4", "order_id": "9007199254740993"}, match.Key)
	require.Equal(t, map[string]any{"status": "paid"}, match.Include)
	require.Equal(t, "12.50", match.Row["total"])
	require.Equal(t, "9007199254740993", match.Row["order_id"])

	none := api.Lookup("orders_by_email", "nobody@example.com")
	require.Equal(t, http.StatusOK, none.Status)
	require.Contains(t, none.Body, `"matches":[]`)
	api.Stop()
	require.NotContains(t, api.Log(), `"level":"error"`)
}

func TestTargetsEqualTheShardsAfterKillsAtRandomMoments(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	r := rig.New(t, rig.Options{})
	r.Set("backfill", "{chunk_rows: 2000, rows_per_second: 25000}")
	s := r.FillShop(200, 200_000)
	r.Must("setup")
	stopWriting := r.Write(s, &shop.Load{Clients: 8, PerSecond: 800, Orders: 1200, Seed: seed})

	// A killed process keeps its place in the consumer group for some seconds, so capture is killed more often.
	killsDuringLoad := 0
	targets := r.Start("--roles", "gsi")
	for round := range 8 {
		capture := r.Start("--roles", "capture")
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
	require.Greater(t, len(r.IndexEntries("orders_by_email")), 180_000)
}
