package stream_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestARowThatKafkaNeverStoredOutlivesCapture(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	kafka, capture, _ := p.upBehindKafkaProxy()

	kafka.BlackHole()
	p.shard.Exec(insert("users", 1, 1))
	p.awaitHeartbeats(4)
	capture.Kill()
	kafka.Refuse()

	p.startCapture()
	p.RequireRight()
	require.Equal(t, 1, p.era(), "a backfill would have hidden the loss")
}

func TestATransactionThatWroteFirstAndCommitsLastArrives(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	capture, _ := p.upSeparately()
	early := stacktest.Connect(t, p.shard.URL).PgConn()
	require.NoError(t, early.Exec(t.Context(), "BEGIN;"+insert("users", 1, 10)).Close())
	p.shard.Exec(insert("users", 11, 20))
	p.awaitSlot("confirmed_flush_lsn >= '" + p.lsn() + "'")

	capture.Kill()
	p.startCapture()
	p.Wait()
	require.NoError(t, early.Exec(t.Context(), "COMMIT").Close())
	// The rows of a COPY share their LSNs.
	rows := rig.Value[string](p.shard,
		`SELECT string_agg(format(E'%s,%s,u%2$s\n', i % 16, i), '') FROM generate_series(21, 1020) i`)
	_, err := early.CopyFrom(t.Context(), strings.NewReader(rows),
		`COPY users (tenant, id, email) FROM STDIN (FORMAT csv)`)
	require.NoError(t, err)

	p.RequireRight()
	require.Len(t, p.IndexEntries("users"), 1020)
	require.Equal(t, 1, p.era())
}

func TestWritesElsewhereRetainNoWALAndPostgresCanShutDown(t *testing.T) {
	t.Parallel()
	p := onOwnServer(t)
	p.Up()
	server := p.shard.Server
	for _, db := range []*rig.Database{p.shard, rig.NewDatabase(t, server)} {
		db.Exec(`CREATE TABLE other AS SELECT generate_series(1, 20000)`)
		db.AsSuperuser(`SELECT pg_switch_wal()`)
	}
	written := p.lsn()
	rig.Until(t, "the slot lets go of the WAL", func() bool {
		p.shard.AsSuperuser(`CHECKPOINT`) // a slot can restart only at a record that lists the open transactions
		return p.slotIs("restart_lsn >= '" + written + "'")
	})

	require.NoError(t, server.Stop(withTimeout(t)))
	require.NoError(t, server.Start(t.Context()))
	p.shard.Pool.Reset()
	p.shard.Exec(insert("users", 1, 10))
	p.RequireRight()
	require.Equal(t, 1, p.era())
}

func TestACleanShutdownAcknowledgesWhatWasStored(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	capture, api := p.upSeparately()
	p.shard.Exec(insert("users", 1, 100))
	rig.Until(t, "the rows are indexed", func() bool { return len(p.IndexEntries("users")) == 100 })
	capture.Stop()
	p.awaitSlot("NOT active")

	capture = p.startCapture()
	p.RequireRight()
	require.Zero(t, capture.Metric("shardstream_capture_changes_total"))
	require.Zero(t, api.Metric("shardstream_target_errors_total"))
}

func TestACommitAtTheAcknowledgedLSNIsNoRepeat(t *testing.T) {
	t.Parallel()
	p := onOwnServer(t)
	capture, api := p.upSeparately()
	capture.Stop()
	// The second commit follows the first in the WAL, and waits for an absent standby.
	// Capture cannot see its new column, and waits too.
	p.shard.AsSuperuser(`ALTER SYSTEM SET synchronous_standby_names = absent`)
	p.shard.AsSuperuser(`SELECT pg_reload_conf()`)
	first, second := stacktest.Connect(t, p.shard.URL).PgConn(), stacktest.Connect(t, p.shard.URL).PgConn()
	p.shard.AsSuperuser(`CHECKPOINT`) // it is the checkpointer that makes commits wait
	require.NoError(t,
		first.Exec(t.Context(), `BEGIN; SET LOCAL synchronous_commit = local;`+insert("users", 1, 1)).Close())
	require.NoError(t,
		second.Exec(t.Context(), `BEGIN; ALTER TABLE notes ADD extra int;`+insert("notes", 1, 16)).Close())
	require.NoError(t, first.Exec(t.Context(), `COMMIT`).Close())
	between := p.lsn()
	var committing errgroup.Group
	committing.Go(func() error { return second.Exec(t.Context(), `COMMIT`).Close() })
	rig.Until(t, "the commit waits", func() bool {
		return rig.Value[bool](p.shard, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')`)
	})

	capture = p.startCapture()
	p.awaitSlot("confirmed_flush_lsn >= '" + between + "'")
	capture.Kill()
	require.Empty(t, api.Lookup("notes", "u1", "allow_incomplete=true").Matches)
	p.shard.AsSuperuser(`ALTER SYSTEM RESET synchronous_standby_names`)
	p.shard.AsSuperuser(`SELECT pg_reload_conf()`)
	require.NoError(t, committing.Wait())

	p.startCapture()
	p.RequireRight()
	require.Equal(t, 1, p.era())
}
