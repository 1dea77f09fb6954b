package commands_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestLookupFindsOrdersThatExistedAndOrdersWrittenSince(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Set("placement", "{ring: {}}")
	s := r.FillShop(10, 1000)
	api := r.Up()
	r.RequireRight()

	r.Shards[s.ShardOf(4)].Exec(`INSERT INTO orders
		VALUES (4, 9007199254740993, ' Ann@Example.com', 'Ann', 'paid', 12.50)`)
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
