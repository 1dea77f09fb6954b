//go:build long

package lookup_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

// crawl is a setting under which a backfill of a thousand rows outlasts the test.
const crawl = `{chunk_rows: 1, rows_per_second: 1}`

func (o *outage) requireIncomplete(email string) {
	o.T.Helper()
	_, err := o.tryOnce(email, 100)
	require.ErrorIs(o.T, err, client.ErrIncomplete)
}

func (o *outage) fillS2() {
	o.Shards["s2"].Exec(`INSERT INTO people (tenant, id, email)
		SELECT 7, n, 'old' || n FROM generate_series(1, 1000) n`)
}

func TestSignUpGoesOnWhileAShardWithoutOldRowsIsFrozen(t *testing.T) {
	t.Parallel()
	o := newOutage(t)
	o.Set("tables.people.replica_identity", "key")
	t.Cleanup(func() { _ = o.s2.Thaw() })
	o.requireSignUpSurvives(t, o.s2.Freeze, o.s2.Thaw)
}

func TestSignUpGoesOnWhileTheNewShardOfAMovingTenantIsDown(t *testing.T) {
	t.Parallel()
	o := newOutage(t)
	for _, shard := range o.Shards {
		shard.AllowReplica()
	}
	add(o.Rig, 8, 2, "seen")
	o.up(t)
	o.Start("--roles", "reshard")
	o.Must("reshard", "start", "--key", "8", "--to", "s2", "--wait")
	o.Must("reshard", "switch-reads")
	o.Must("reshard", "switch-writes", "--budget", "5s")
	o.writeUnseen("unseen", 8)
	require.NoError(t, o.s2.Stop(o.ctx))
	o.startCapture()
	// Only the old shard is left to say anything of the tenant, and its sweep must not free the key.
	o.Must("backfill", "--shard", "s1")
	o.awaitLag("absent", "stale")
	o.requireSignUpGoesOn()

	require.NoError(t, o.s2.Start(o.ctx))
	o.Must("reshard", "finish")
	o.Wait()
	o.requireRefused(client.ErrTaken, "seen", 4)
	o.requireRefused(client.ErrTaken, "unseen", 4)
}

func TestSignUpGoesOnAfterALostSlotUnlessCommitsMayBeLostToo(t *testing.T) {
	t.Parallel()
	o := newOutage(t)
	o.fillS2()
	add(o.Rig, 1, 1, "seen")
	o.up(t)
	s2 := o.Shards["s2"]
	dropSlot := func() {
		s2.Exec(`SELECT pg_terminate_backend(active_pid, 60000) FROM pg_replication_slots;
			SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
	}
	o.writeUnseen("unseen", 3)
	dropSlot()
	o.Set("backfill", crawl)
	o.startCapture()
	o.awaitLag("absent", "loading")
	o.requireSignUpGoesOn()

	// A server that has restarted may be a disk copy.
	o.capture.Stop()
	dropSlot()
	require.NoError(t, o.s2.Stop(o.ctx))
	require.NoError(t, o.s2.Start(o.ctx))
	o.startCapture()
	o.capture.AwaitLog("slot is gone")
	restarted := time.Now()
	rig.Until(t, "the store is in the new era", func() bool {
		return o.api.Lookup("by_email", "absent", "allow_incomplete=true").AsOf.After(restarted)
	})
	o.requireIncomplete("later")

	o.capture.Stop()
	o.Set("backfill", "")
	o.startCapture()
	o.Wait()
	o.requireRefused(client.ErrTaken, "unseen", 4)
	o.mustSignUp("later", 100)
}

func TestInAnOutageOnlyAStoreThatIsKnownToKeepUpGrants(t *testing.T) {
	t.Parallel()
	o := newOutage(t)
	o.fillS2()
	o.up(t)
	// The rebuild stays open, and the old generation goes on granting.
	o.capture.Stop()
	o.Set("backfill", crawl)
	o.startCapture()
	o.Spawn("rebuild", "gsi")
	rig.Until(t, "the rebuild's backfill is open", func() bool { return len(o.Status().Shards[1].Backfills) > 0 })
	require.NoError(t, o.s2.Kill())
	o.awaitLag("absent", "stale")
	claim := o.mustSignUp("first", 2)

	letGo := holdBack(o.Rig, "g1")
	o.mustUse(claim)
	rig.Until(t, "the store is behind s1 too", func() bool {
		return len(o.api.Lookup("by_email", "absent", "max_staleness=5s").Lagging) == 2
	})
	o.requireIncomplete("second")
	letGo()
	o.mustSignUp("second", 4)

	toKafka := stacktest.NewKafkaProxy(t, o.Kafka)
	toKafka.Refuse()
	o.application = connect(t, o.Rig, o.Start("--roles", "api", "-c", o.ConfigWith("kafka.brokers", toKafka.Addr())))
	o.requireIncomplete("third")
	toKafka.Restore()
	o.mustSignUp("third", 6)
}

// No process sees the store go back, and it reads the log to its end. Only the shard that is down has the key.
func TestAStoreThatMayHaveLostClaimsGrantsNoneInAnOutage(t *testing.T) {
	t.Parallel()
	// Each way copies the store's server, and gives a function that puts the copy in its place.
	for way, takeCopy := range map[string]func(*outage, *stack.Postgres, *stacktest.Proxy) func(){
		"disk copy": func(o *outage, server *stack.Postgres, _ *stacktest.Proxy) func() {
			whileStopped := func(do func(context.Context, string) error) {
				require.NoError(o.T, server.Stop(o.ctx))
				require.NoError(o.T, do(o.ctx, "copy"))
				require.NoError(o.T, server.Start(o.ctx))
				o.Stores["g2"].Reconnect(o.Stores["g2"].URL)
			}
			whileStopped(server.SaveData)
			return func() { whileStopped(server.RestoreData) }
		},
		"standby that was cut off": func(o *outage, server *stack.Postgres, proxy *stacktest.Proxy) func() {
			standby := stacktest.NewStandby(o.T, server, stack.StandbyOptions{})
			require.NoError(o.T, standby.Exec(o.ctx, `ALTER SYSTEM SET primary_conninfo = ''`))
			require.NoError(o.T, standby.Exec(o.ctx, `SELECT pg_reload_conf()`))
			return func() {
				require.NoError(o.T, standby.Promote(o.ctx))
				proxy.Retarget(standby.Addr())
			}
		},
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			o, server := newOutage(t), stacktest.NewPostgres(t, stack.PostgresOptions{})
			proxy := behindProxy(o.Rig, "gsi.stores.g2", o.AddStore(server))
			o.up(t)
			putBack := takeCopy(o, server, proxy)
			o.awaitSettled()
			unseen := emailOn(t, "g2", 0)
			o.writeUnseen(unseen, 3)
			require.NoError(t, o.s2.Stop(o.ctx))
			o.api.Stop()
			putBack()
			o.startCapture()
			o.startAPI(t)

			// g1 has had the last heartbeat of s2, so from now on no store can be fresh.
			o.awaitLag(emailOn(t, "g1", 0), "stale")
			o.awaitLag(unseen, "stale")
			o.mustSignUp(emailOn(t, "g1", 0), 2)
			o.requireIncomplete(unseen)
			require.NoError(t, o.s2.Start(o.ctx))
			o.Wait()
			o.requireRefused(client.ErrTaken, unseen, 4)
		})
	}
}
