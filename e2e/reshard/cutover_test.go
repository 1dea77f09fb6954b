package reshard_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/pg"
)

// awaitQueued waits until some sessions of a shard wait for an advisory lock.
func (w *world) awaitQueued(shard string, count int) {
	w.t.Helper()
	rig.Until(w.t, "a lock is waited for", func() bool {
		return rig.Value[int](w.Shards[shard], `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
			AND wait_event = 'advisory'`) >= count
	})
}

func TestATransactionThatWroteBeforeTheFenceIsWaitedForAndALaterOneIsSentOn(t *testing.T) {
	w := newShop(t)
	w.up()
	tenant := w.copyTenant()
	early, late := w.connect("s1"), w.connect("s1")
	w.exec(early, "BEGIN; %s", insertOrder(tenant, 500))

	switching := w.Spawn("reshard", "switch-writes", "--budget", "10s")
	w.awaitQueued("s1", 1)
	refusal := make(chan error, 1)
	go func() {
		_, err := late.Exec(t.Context(), insertOrder(tenant, 501))
		refusal <- err
	}()
	w.awaitQueued("s1", 2)
	w.exec(early, "COMMIT")

	epoch := w.requireNotOwner(<-refusal, "s2").Epoch
	require.Zero(t, switching.ExitStatus(), switching.Log())
	require.Equal(t, w.MoveStatus().Epoch, epoch)
	require.Equal(t, 21, w.orders("s2", tenant))
}

func TestALongOrPreparedTransactionMakesTheCutoverGiveUpAndQueuesNobody(t *testing.T) {
	w := newShop(t)
	coordinator := w.up()
	tenant := w.copyTenant()
	long := w.connect("s1")
	w.exec(long, "BEGIN; %s", insertOrder(tenant, 500))
	giveUp := func(holder string) {
		const abandoned = "shardstream_reshard_cutovers_abandoned_total"
		before := coordinator.Metric(abandoned)
		switching := w.Spawn("reshard", "switch-writes", "--budget", "1s", "--timeout", rig.Timeout.String())
		w.awaitWaiting("a long transaction has written to the moving keys on s1: " + holder)
		w.Shards["s1"].Exec(`SET LOCAL lock_timeout = '1ms'; UPDATE orders SET total = 0 WHERE order_id = 1`)
		w.refused("gave up", "reshard", "switch-writes", "--timeout", "0s")
		require.Equal(t, 1, switching.ExitStatus())
		require.LessOrEqual(t, coordinator.Metric(abandoned)-before, 2.0, "writers are held up once for each command")
		require.Equal(t, []string{"s1"}, w.writers(tenant))
		require.Equal(t, "s1", w.route(tenant))
	}
	giveUp("process")
	w.exec(long, "PREPARE TRANSACTION '%s'", w.Name)
	giveUp("a prepared transaction")

	w.exec(long, "COMMIT PREPARED '%s'", w.Name)
	w.do("switch-writes")
	require.Equal(t, 21, w.orders("s2", tenant))
}

func TestNeitherAnOlderSnapshotNorTheReplicaRoleGetsPastTheFence(t *testing.T) {
	w := newShop(t)
	w.up()
	beforeMove, beforeCutover, asReplica := w.connect("s1"), w.connect("s1"), w.connect("s1")
	const snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM orders"
	w.exec(beforeMove, snapshot)
	tenant, stayer := w.copyTenant(), w.tenantOnS1(1)
	w.exec(beforeCutover, snapshot)
	w.exec(asReplica, "SET session_replication_role = replica")
	_, err := w.connect("s2").Exec(t.Context(), insertOrder(tenant, 1))
	w.requireNotOwner(err, "s1")
	_, err = asReplica.Exec(t.Context(), "TRUNCATE order_items")
	require.True(t, pg.Is(err, pg.ObjectInUse), "%v", err)
	w.do("switch-writes")

	const serializationFailure = "40001"
	_, err = beforeMove.Exec(t.Context(), insertOrder(tenant, 500))
	require.True(t, pg.Is(err, serializationFailure), "%v", err)
	_, err = beforeCutover.Exec(t.Context(), insertOrder(tenant, 500))
	require.True(t, pg.Is(err, serializationFailure), "%v", err)
	for _, write := range []string{
		insertOrder(tenant, 1) + " ON CONFLICT DO NOTHING",
		fmt.Sprintf("DELETE FROM orders WHERE merchant_id = %d", tenant),
		fmt.Sprintf("UPDATE orders SET merchant_id = %d, order_id = 500 WHERE merchant_id = %d AND order_id = 1",
			stayer, tenant),
		fmt.Sprintf("UPDATE orders SET merchant_id = %d, order_id = 500 WHERE merchant_id = %d AND order_id = 1",
			tenant, stayer),
		fmt.Sprintf("SELECT %s('%d')", w.own("require_owner"), tenant),
	} {
		_, err = asReplica.Exec(t.Context(), write)
		w.requireNotOwner(err, "s2")
	}
	w.exec(asReplica, "%s", insertOrder(stayer, 500))
}

func TestTheCopyWaitsForATransactionThatIsOlderThanTheMove(t *testing.T) {
	w := newShop(t)
	w.up()
	w.copyTenant()
	w.do("cancel")
	// The triggers are there, and this write passes them without a lock, since its key is not moving yet.
	tenant, older := w.tenantOnS1(1), w.connect("s1")
	w.exec(older, "BEGIN; %s; PREPARE TRANSACTION '%s'", insertOrder(tenant, 500), w.Name)
	w.Must("reshard", "start", "--key", strconv.Itoa(tenant), "--to", "s2")
	w.awaitWaiting("older than the move")

	w.exec(older, "COMMIT PREPARED '%s'", w.Name)
	w.do("switch-writes")
	require.Equal(t, 21, w.orders("s2", tenant))
}
