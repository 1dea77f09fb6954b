package reshard_test

import (
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestTheExampleConsumerLoadsATenantAndLaterCatchesUpEvenOverAGap(t *testing.T) {
	w := newShop(t)
	running := w.up()
	tenant, scratch := w.tenantOnS1(0), rig.NewDatabase(t, nil)
	example := rig.Build(t, "sink/example")
	catchUp := func() string {
		output, err := exec.CommandContext(t.Context(), example,
			w.ConfigPath(), strconv.Itoa(tenant), scratch.URL).CombinedOutput()
		require.NoError(t, err, "%s", output)
		w.RequireSameLines("the copy",
			rig.Column[string](w.Shards["s1"],
				`SELECT concat_ws(' ', merchant_id, order_id, status) FROM orders WHERE merchant_id = $1`, tenant),
			rig.Column[string](scratch, `SELECT concat_ws(' ', data ->> 'merchant_id', data ->> 'order_id',
				data ->> 'status') FROM copied WHERE table_name = 'orders'`))
		return string(output)
	}
	catchUp()
	w.EachShard(`UPDATE orders SET status = 'late' WHERE order_id = 1; DELETE FROM orders WHERE order_id = 2`)
	require.Equal(t, "caught up after 2 changes\n", catchUp())

	running.Stop()
	w.dropSlot("s1")
	w.EachShard(`DELETE FROM orders WHERE order_id = 3`)
	w.Start()
	catchUp()
}
