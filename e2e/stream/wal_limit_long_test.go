//go:build long

package stream_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

const slotsGivenUp = "shardstream_capture_slots_given_up_total"

func withWALLimit(t *testing.T) *pipeline {
	p := onOwnServer(t)
	p.Set("wal.max_retained", "64MiB")
	p.shard.Exec(insert("users", 1, 100))
	return p
}

// skipWAL advances the WAL by segments of 16 MiB.
func (p *pipeline) skipWAL(segments int) {
	for range segments {
		p.shard.AsSuperuser(`SELECT pg_logical_emit_message(false, 'test', ''), pg_switch_wal()`)
	}
}

func (p *pipeline) awaitProblem(text string) {
	p.T.Helper()
	rig.Until(p.T, "status says "+text, func() bool {
		return strings.Contains(strings.Join(p.Status().Shards[0].Problems, "\n"), text)
	})
}

// requireNoNewSlot lets capture try a few times.
func (p *pipeline) requireNoNewSlot(capture *rig.Process) {
	p.T.Helper()
	const failures = "shardstream_capture_errors_total"
	goal := capture.Metric(failures) + 2
	rig.Until(p.T, "capture has tried again", func() bool {
		require.False(p.T, p.slotIs("true"))
		return capture.Metric(failures) >= goal
	})
	require.Equal(p.T, 1, p.era())
}

func TestCaptureGivesUpItsSlotWhileKafkaIsUnreachableAndHealsByBackfill(t *testing.T) {
	t.Parallel()
	p := withWALLimit(t)
	kafka, capture, api := p.upBehindKafkaProxy()
	kafka.Refuse()
	committed := p.writeUnseen()
	p.skipWAL(6)
	capture.AwaitLog("gave up the slot")
	p.awaitProblem("capture gave up its replication slot")
	rig.Until(t, "the metric shows it", func() bool {
		return capture.Metric("shardstream_slot_given_up")+api.Metric("shardstream_slot_given_up") > 0
	})
	p.requireNoNewSlot(capture)

	kafka.Restore()
	p.awaitFound(api, "u101", committed)
	p.RequireRight()
	require.Equal(t, 2, p.era())
	require.EqualValues(t, 1, capture.Metric(slotsGivenUp))
	require.Empty(t, p.Status().Shards[0].Problems)
}

func TestALongTransactionCostsOneSlotAndKeepingUpCostsNone(t *testing.T) {
	t.Parallel()
	p := withWALLimit(t)
	capture, api := p.upSeparately()
	tx, err := p.shard.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	_, err = tx.Exec(t.Context(), insert("notes", 1, 100))
	require.NoError(t, err)

	// The slot is over the limit, but the server has had no checkpoint, and would keep that WAL anyway.
	for range 3 {
		p.skipWAL(2)
		p.awaitSlot("confirmed_flush_lsn > '" + p.lsn() + "'")
	}
	p.awaitHeartbeats(7)
	require.True(t, p.slotIs("pg_current_wal_lsn() - restart_lsn > 64 * 2^20"))
	require.Zero(t, capture.Metric(slotsGivenUp))

	p.shard.AsSuperuser(`CHECKPOINT`)
	capture.AwaitLog("gave up the slot")
	p.awaitProblem("a new replication slot has to wait for the transaction of process")
	p.skipWAL(6)
	p.requireNoNewSlot(capture)

	require.NoError(t, tx.Commit(t.Context()))
	p.awaitFound(api, "u101", p.writeUnseen())
	p.RequireRight()
	require.Equal(t, 2, p.era())
	require.EqualValues(t, 1, capture.Metric(slotsGivenUp))
}

func TestATransactionAboveTheLimitCostsAtMostOneSlot(t *testing.T) {
	t.Parallel()
	p := withWALLimit(t)
	p.Set("wal.max_retained", "4MiB")
	capture, _ := p.upSeparately()
	p.awaitHeartbeats(5)
	p.shard.Exec(insert("notes", 1, 50_000))
	p.shard.AsSuperuser(`CHECKPOINT`)
	p.RequireRight()
	p.awaitSlot("pg_current_wal_lsn() - restart_lsn < 4 * 2^20")
	p.RequireRight()
	require.LessOrEqual(t, capture.Metric(slotsGivenUp), 1.0)
	require.LessOrEqual(t, p.era(), 2)
}

func TestAProcessDoesNotLookAtTheSlotOfAnothersShard(t *testing.T) {
	t.Parallel()
	p := withWALLimit(t)
	p.Set("audit.rows_per_second", "0")
	p.upSeparately()
	toShard := stacktest.NewProxy(t, p.shard.Server.Addr())
	looked := toShard.HoldRequests("max_slot_wal_keep_size", 0)
	p.Start("--roles", "capture", "-c", p.ConfigWith("shards.s1.url", toShard.URL(p.shard.URL)))
	p.awaitHeartbeats(12)
	select {
	case <-looked:
		t.Fatal("the standby has asked the shard for its retained WAL")
	default:
	}
}
