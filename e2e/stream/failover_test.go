package stream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// pair is a running pipeline whose shard's URL lists a standby and then its primary.
type pair struct {
	*pipeline
	api              *rig.Process
	primary, standby *stack.Postgres
	// synced is set if the standby has a copy of the slot, which needs Postgres 17.
	synced bool
}

func newPair(t *testing.T, syncSlots bool) *pair {
	p := &pair{pipeline: onOwnServer(t)}
	p.primary = p.shard.Server
	p.synced = syncSlots && p.primary.Major() >= 17
	p.shard.Exec(insert("users", 1, 100))
	p.Must("setup")
	p.standby = stacktest.NewStandby(t, p.primary, stack.StandbyOptions{Slot: "standby", SyncSlots: p.synced})
	p.Set("shards.s1.url", "%q",
		strings.Replace(p.shard.URL, p.primary.Addr(), p.standby.Addr()+","+p.primary.Addr(), 1))
	p.api = p.Up()
	watcher := stacktest.Connect(t, p.standby.URL())
	rig.Until(t, "the standby has the slot", func() (has bool) {
		if !p.synced {
			return true
		}
		p.shard.AsSuperuser(`SELECT pg_log_standby_snapshot()`)
		const synced = `SELECT EXISTS (SELECT FROM pg_replication_slots WHERE synced AND NOT temporary)`
		require.NoError(t, watcher.QueryRow(t.Context(), synced).Scan(&has))
		return has
	})
	return p
}

// promote also writes u200 to the new primary, and waits for it.
func (p *pair) promote() {
	p.T.Helper()
	require.NoError(p.T, p.standby.Promote(p.T.Context()))
	p.shard.Reconnect(p.standby.URLFor(p.shard.Role, p.shard.Password, p.shard.Name))
	p.shard.Exec(`DELETE FROM users WHERE id <= 10;` + insert("users", 200, 200))
	p.awaitFound(p.api, "u200", time.Now())
}

func TestAPromotionWithASynchronisedSlotCostsNoBackfill(t *testing.T) {
	t.Parallel()
	p := newPair(t, true)
	backfilled := p.watchBackfills()
	p.shard.Exec(`UPDATE users SET n = 1`)
	p.Wait()
	p.shard.Exec(`UPDATE users SET n = 2`)
	require.NoError(t, p.primary.Stop(withTimeout(t)))
	p.promote()
	p.RequireRight()
	require.Equal(t, 2, p.era())
	require.Equal(t, p.synced, len(backfilled()) == 0)
}

func TestAPromotionWithoutTheSlotIsHealed(t *testing.T) {
	t.Parallel()
	p := newPair(t, false)
	backfilled := p.watchBackfills()
	require.NoError(t, p.primary.Stop(withTimeout(t)))
	p.promote()
	p.RequireRight()
	require.Equal(t, []string{"notes", "users"}, backfilled())
}

func TestAPromotionThatLosesPublishedCommitsLeavesNoPhantom(t *testing.T) {
	t.Parallel()
	p := newPair(t, true)
	require.NoError(t, p.standby.Stop(withTimeout(t)))
	p.writeUnseen()
	p.RequireRight()
	require.NoError(t, p.primary.Kill())
	require.NoError(t, p.standby.Start(t.Context()))
	p.promote()
	p.RequireRight()
	require.Empty(t, p.api.Lookup("users", "u101").Matches)
}

func TestARestoredDataDirectoryIsDetectedThoughItLooksHealthy(t *testing.T) {
	t.Parallel()
	p := onOwnServer(t)
	server := p.shard.Server
	whileStopped := func(work func() error) {
		require.NoError(t, server.Stop(withTimeout(t)))
		require.NoError(t, work())
		require.NoError(t, server.Start(t.Context()))
		p.shard.Pool.Reset()
	}
	p.shard.Exec(insert("users", 1, 100))
	capture, api := p.upSeparately()
	whileStopped(func() error { return server.SaveData(t.Context(), "old") })
	p.writeUnseen()
	p.RequireRight()
	capture.Stop()
	published := p.lsn()

	whileStopped(func() error { return server.RestoreData(t.Context(), "old") })
	p.shard.Exec(insert("users", 200, 1200))
	committed := time.Now()
	require.True(t, p.slotIs("wal_status = 'reserved' AND pg_current_wal_lsn() > '"+published+"'"))
	p.startCapture().AwaitLog("restored from an older copy")
	p.awaitFound(api, "u200", committed)
	p.RequireRight()
}

// When a shard is replaced by a copy of the running server, only its heartbeat counter shows it, by going back.
func TestACopyOfAnIdleShardIsDetected(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	capture, _ := p.upSeparately()
	kafka := p.broker()
	copied := rig.Value[int64](p.shard, `SELECT beat FROM `+p.own()+`.state`)
	rig.Until(t, "Kafka knows of a later beat", func() bool {
		state, err := kafka.ReadState(t.Context())
		return err == nil && state.Sources["s1"].Beat > copied
	})
	capture.Stop()
	p.shard.Exec(`UPDATE `+p.own()+`.state SET beat = $1`, copied)
	p.startCapture().AwaitLog("restored from an older copy")
	p.RequireRight()
}
