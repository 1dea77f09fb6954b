package stack_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

func query[T any](t *testing.T, server *stack.Postgres, sql string) T {
	t.Helper()
	var value T
	require.NoError(t, stacktest.Connect(t, server.URL()).QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func TestPostgresKeepsItsDataThroughKillAndStop(t *testing.T) {
	server := stacktest.NewPostgres(t, stack.PostgresOptions{Settings: map[string]string{"cluster_name": "ann's"}})
	require.NoError(t,
		server.Exec(t.Context(), "CREATE EXTENSION citext; CREATE TABLE t AS SELECT 'Ann'::citext AS name"))

	require.NoError(t, server.Kill())
	require.Zero(t, server.PID())
	require.NoError(t, server.Start(t.Context()))
	require.NoError(t, server.Stop(t.Context()))
	require.Contains(t, server.LogTail(), "database system is shut down")
	require.NoError(t, server.Start(t.Context()))

	require.True(t, query[bool](t, server, "SELECT name = 'ANN' FROM t"))
	require.Equal(t, "ann's", query[string](t, server, "SHOW cluster_name"))
	require.Equal(t, "logical", query[string](t, server, "SHOW wal_level"))
}

func TestFreezeReachesOpenBackends(t *testing.T) {
	server := stacktest.NewPostgres(t, stack.PostgresOptions{})
	conn := stacktest.Connect(t, server.URL())
	require.NoError(t, server.Freeze())

	answered := make(chan error, 1)
	go func() { answered <- conn.Ping(t.Context()) }()
	require.Never(t, func() bool { return len(answered) > 0 }, 200*time.Millisecond, 20*time.Millisecond)

	require.NoError(t, server.Thaw())
	require.NoError(t, <-answered)
}

func TestStartTakesOverFromAnEarlierRun(t *testing.T) {
	s, err := stack.Detached(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	start := func() *stack.Postgres {
		server, err := s.StartPostgres(t.Context(), "postgres", stack.PostgresOptions{})
		require.NoError(t, err)
		return server
	}
	first := start()
	pid := first.PID()
	require.NoError(t, first.Exec(t.Context(), "CREATE TABLE t AS SELECT 1 AS n"))

	require.Equal(t, pid, start().PID(), "a running server is kept")

	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	require.Eventually(t, func() bool { return first.PID() == 0 }, 10*time.Second, time.Millisecond)
	restarted := start()
	require.Equal(t, first.URL(), restarted.URL())
	require.Equal(t, 1, query[int](t, restarted, "SELECT n FROM t"))
}

func TestRestoreDataGoesBackInTime(t *testing.T) {
	ctx := t.Context()
	server := stacktest.NewPostgres(t, stack.PostgresOptions{})
	require.NoError(t, server.Exec(ctx, "CREATE TABLE t AS SELECT 1 AS n"))
	require.ErrorContains(t, server.SaveData(ctx, "old"), "stop it")

	require.NoError(t, server.Stop(ctx))
	require.NoError(t, server.SaveData(ctx, "old"))
	require.NoError(t, server.Start(ctx))
	require.NoError(t, server.Exec(ctx, "UPDATE t SET n = 2"))
	require.NoError(t, server.Stop(ctx))
	require.NoError(t, server.RestoreData(ctx, "old"))
	require.NoError(t, server.Start(ctx))

	require.Equal(t, 1, query[int](t, server, "SELECT n FROM t"))
}

func TestPromotedStandbyHasThePrimarysRowsAndFailoverSlots(t *testing.T) {
	ctx := t.Context()
	primary := stacktest.NewPostgres(t, stack.PostgresOptions{})
	syncSlots := primary.Major() >= 17
	if syncSlots {
		require.NoError(t,
			primary.Exec(ctx, "SELECT pg_create_logical_replication_slot('changes', 'pgoutput', failover => true)"))
	}
	standby := stacktest.NewStandby(t, primary, stack.StandbyOptions{Slot: "standby", SyncSlots: syncSlots})
	require.NoError(t, primary.Exec(ctx, "CREATE TABLE t AS SELECT 1 AS n"))

	require.Eventually(t, func() bool { return standby.Exec(ctx, "TABLE t") == nil }, 20*time.Second,
		20*time.Millisecond)
	require.Equal(t, standby.Name(), query[string](t, primary, "SELECT application_name FROM pg_stat_replication"))
	if syncSlots {
		require.Eventually(t, func() bool { return hasSyncedSlot(ctx, standby) }, 20*time.Second, 20*time.Millisecond)
	}

	require.NoError(t, primary.Kill())
	require.NoError(t, standby.Promote(ctx))
	require.NoError(t, standby.Exec(ctx, "INSERT INTO t VALUES (2)"))
}

func hasSyncedSlot(ctx context.Context, standby *stack.Postgres) bool {
	return standby.Exec(ctx, "DO $$ BEGIN ASSERT EXISTS (SELECT FROM pg_replication_slots WHERE synced); END $$") == nil
}
