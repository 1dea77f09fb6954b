//go:build long

package commands_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestStreamingAndLookupsOutlastTheControlDatabase(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	control := rig.NewDatabase(t, nil)
	proxy := stacktest.NewProxy(t, control.Server.Addr())
	r.Set("control.url", "%q", proxy.URL(control.URL))
	r.Set("placement", "{ring: {}}")
	s := r.FillShop(6, 60)
	process := r.Up()
	finds := func(email string) rig.Answer {
		r.Shards[s.ShardOf(3)].Exec(`UPDATE merchants SET owner_email = $1 WHERE merchant_id = 3`, email)
		r.RequireRight()
		answer := process.Lookup("merchants_by_email", email)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		require.True(t, answer.Complete)
		require.Equal(t, s.ShardOf(3), answer.Matches[0].Shard)
		return answer
	}

	proxy.BlackHole()
	require.EqualValues(t, 1, finds("while-down@example.com").Epoch)
	process.Stop()
	process = r.Start()
	finds("started-while-down@example.com")

	// An empty database takes its place. The shards know which of them the ring was made over.
	r.Set("control.url", "%q", rig.NewDatabase(t, nil).URL)
	r.Must("setup")
	process.Stop()
	process = r.Start()
	require.Positive(t, finds("after-the-loss@example.com").Epoch)
	require.Zero(t, process.Metric("shardstream_backfill_rows_total"))
}
