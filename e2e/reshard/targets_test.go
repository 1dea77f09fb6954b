package reshard_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestAStoppedTargetFollowsATenantToAShardWithALowerLSN(t *testing.T) {
	w := newWorld(t, rig.Options{Servers: []*stack.Postgres{nil, stacktest.NewPostgres(t, stack.PostgresOptions{})}})
	w.shop = w.FillShop(10, 200)
	lsn := func(shard string) int64 {
		return rig.Value[int64](w.Shards[shard], `SELECT (pg_current_wal_lsn() - '0/0')::bigint`)
	}
	for lsn("s1") < lsn("s2")+8<<20 {
		w.Shards["s1"].AsSuperuser(`SELECT pg_logical_emit_message(true, '', ''); SELECT pg_switch_wal()`)
	}
	w.Must("setup")
	w.Start("--roles", "capture,reshard")
	target := w.Start("--roles", "gsi")
	w.Wait()
	target.Stop()

	// It waits for the target until the move is over.
	repair := w.Spawn("verify", "--repair", "--table", "orders")
	tenant := w.copyTenant()
	repair.AwaitLog("is catching up")
	w.Shards["s1"].Exec(`UPDATE orders SET status = 'old shard' WHERE merchant_id = $1`, tenant)
	w.do("switch-writes")
	w.Shards["s2"].Exec(`UPDATE orders SET status = 'new shard' WHERE merchant_id = $1 AND order_id <= 10`, tenant)
	w.Shards["s2"].Exec(`DELETE FROM orders WHERE merchant_id = $1 AND order_id = 20`, tenant)
	w.do("finish")
	require.Less(t, lsn("s2"), lsn("s1"))
	w.Shards["s1"].Exec(`TRUNCATE orders CASCADE`)

	w.Start("--roles", "gsi")
	require.Zero(t, repair.ExitStatus(), repair.Log())
	require.Contains(t, repair.Log(), " 0 differences")
	w.RequireRight()
	require.Equal(t, 19, w.orders("s2", tenant))
}

// entriesOf counts what the index of orders holds for a merchant, whichever shard it came from.
func (w *world) entriesOf(index string, merchant int) int {
	w.t.Helper()
	w.Wait()
	return rig.Value[int](w.Stores["g1"], `SELECT count(*) FROM `+w.EntriesTable("g1", index)+` WHERE shard_key = $1`,
		strconv.Itoa(merchant))
}

func TestAnIndexIsAddedAndBothShardsAreSweptWhileAMoveIsOpen(t *testing.T) {
	w := newShop(t)
	w.up()
	tenant := w.copyTenant()
	// The copy on s2 must not be published: it would take the rows' place, and come back to s1 as changes.
	w.Shards["s2"].Exec(fmt.Sprintf(`SELECT %s(); %s`, w.own("skip"), insertOrder(tenant, 500)))
	w.Must("backfill", "--shard", "s2")
	require.Equal(t, 20, w.entriesOf("orders_by_email", tenant))
	w.Shards["s2"].Exec(fmt.Sprintf(`SELECT %s(); DELETE FROM orders WHERE order_id = 500`, w.own("skip")))

	w.do("switch-writes")
	w.Must("backfill", "--shard", "s1")
	require.Equal(t, 20, w.entriesOf("orders_by_email", tenant), "the old owner's sweep spares them")
	w.Set("gsi.indexes.orders_by_status", "{table: orders, columns: [status]}")
	w.Must("setup")
	require.Equal(t, 20, w.entriesOf("orders_by_status", tenant))
	w.Must("verify")
	w.do("finish")
	w.RequireRight()
}

func (w *world) dropSlot(shard string) {
	w.t.Helper()
	rig.Until(w.t, "the slot is dropped", func() bool {
		return len(rig.Column[string](w.Shards[shard],
			`SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots
				WHERE database = current_database() AND NOT active`)) == 1
	})
}

func TestAnOutsideToolCopiesAndDeletesUnderTheSkipSignalAndIsAdopted(t *testing.T) {
	t.Parallel()
	for _, placed := range []bool{true, false} {
		t.Run(fmt.Sprint("placed=", placed), func(t *testing.T) {
			w := newShop(t)
			if !placed {
				w.Set("placement", "")
			}
			api := w.up()
			tenant, skip := w.tenantOnS1(0), "SELECT "+w.own("skip")+"();"
			for _, table := range []string{"merchants", "orders", "order_items"} {
				rows := rig.Value[string](w.Shards["s1"],
					`SELECT json_agg(t)::text FROM `+table+` t WHERE merchant_id = $1`, tenant)
				w.Shards["s2"].Exec(fmt.Sprintf(
					`%s INSERT INTO %s SELECT * FROM json_populate_recordset(NULL::%[2]s, '%s')`, skip, table, rows))
			}
			w.Shards["s1"].Exec(skip + fmt.Sprintf(`DELETE FROM orders WHERE merchant_id = %d;
				DELETE FROM merchants WHERE merchant_id = %[1]d`, tenant))
			require.Equal(t, 20, w.entriesOf("orders_by_email", tenant))

			w.Must("reshard", "adopt", "--key", strconv.Itoa(tenant), "--to", "s2")
			w.Must("backfill", "--shard", "s1")
			w.RequireRight()
			require.Equal(t, "s2",
				api.Lookup("merchants_by_email", fmt.Sprintf("owner%d@example.com", tenant)).Matches[0].Shard)
			if placed {
				require.Equal(t, []string{"s2"}, w.writers(tenant))
			}
		})
	}
}
