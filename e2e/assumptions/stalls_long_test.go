//go:build long

package assumptions_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/source"
)

// hold runs statements in a transaction of the superuser, which stays open until release.
func hold(t *testing.T, d *rig.Database, sql string) (release func()) {
	t.Helper()
	conn := stacktest.Connect(t, d.SuperuserURL)
	_, err := conn.Exec(t.Context(), "BEGIN; "+sql)
	require.NoError(t, err)
	return func() { require.NoError(t, conn.Close(t.Context())) }
}

func TestStallOfSetupBehindAPreparedTransactionEnds(t *testing.T) {
	r, shard := newStallRig(t)
	rollBack := prepareElsewhere(t, shard)
	outcome := r.Try("setup")
	require.Equal(t, 1, outcome.Status)
	require.Contains(t, outcome.Stderr, `in database postgres, run COMMIT PREPARED 'it''s' or ROLLBACK PREPARED`)
	rollBack()
	r.Up()
	r.Must("status")
}

func TestStallOfARoleThatNoProcessRuns(t *testing.T) {
	r, _ := newStallRig(t)
	r.Must("setup")
	api := r.Start("--roles", "api")
	awaitProblem(r, "shard s1: .*no process runs the capture role: start `shardstream run`")
	awaitProblem(r, "gsi.g1: no process runs the gsi role")
	rig.Until(t, "the metrics and the page have both", func() bool {
		return api.Metric("shardstream_capture_stalled")+api.Metric("shardstream_target_stalled") == 2 &&
			strings.Count(api.Get("/v1/status").Body, `"stalled":true`) == 2
	})
	require.EqualValues(t, 2, api.Metric("shardstream_problems"))

	capture := r.Start("--roles", "capture")
	r.Start("--roles", "gsi")
	awaitNoProblem(r)
	capture.Kill()
	require.NotContains(t, awaitProblem(r, "shard s1: .*no process runs the capture role"), "PROBLEM  gsi")
}

func TestStallIsNotReportedOfAPausedShard(t *testing.T) {
	r, _ := newStallRig(t)
	r.Up()
	r.Must("shard", "pause", "s1")
	type lags struct {
		Targets []struct {
			Shards []struct {
				Lag float64 `json:"lag_seconds"`
			} `json:"shards"`
		} `json:"targets"`
	}
	rig.Until(t, "the pause has outlasted the limit", func() bool {
		status := rig.Decode[lags](t, r.Must("status", "--json"))
		return status.Targets[0].Shards[0].Lag > source.StallLimit.Seconds()+5
	})
	r.Must("shard", "resume", "s1")
	r.Must("status")
}

func TestStallOfSessionsThatEachFailAfterTheyStart(t *testing.T) {
	r, shard := newStallRig(t)
	process := r.Up()
	shard.AsSuperuser(fmt.Sprintf(`
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN PERFORM pg_sleep(1); RAISE 'no heartbeat today'; END $$;
		CREATE TRIGGER refuse AFTER UPDATE OF acknowledged ON shardstream_%s.state FOR EACH ROW
			WHEN (current_query() LIKE '%%counted%%') EXECUTE FUNCTION refuse()`, r.Name))
	awaitProblem(r, "shard s1: capture stopped: .*no heartbeat today")
	failed := process.Metric("shardstream_capture_errors_total")
	rig.Until(t, "more sessions have failed", func() bool {
		status := r.Status().Shards[0]
		require.Contains(t, strings.Join(status.Problems, ""), "no heartbeat today")
		require.NotEqual(t, "streaming", status.State)
		return process.Metric("shardstream_capture_errors_total") > failed+3
	})
	awaitProblem(r, `shard s1: capture has started \d+ times without getting further`)
	shard.AsSuperuser(`DROP FUNCTION refuse CASCADE`)
	awaitNoProblem(r)
}

func TestStallOfASlotThatAnotherProgramHolds(t *testing.T) {
	r, shard := newStallRig(t)
	r.Must("setup")
	other := exec.CommandContext(t.Context(), filepath.Join(shard.Server.BinDir(), "pg_recvlogical"),
		"--dbname", shard.URL, "--slot", slotName(r), "--start", "--file", "/dev/null",
		"--option", "proto_version=1", "--option", "publication_names=shardstream_"+r.Name)
	stack.DieWithParent(other)
	require.NoError(t, other.Start())
	rig.Until(t, "it has the slot", func() bool {
		return rig.Value[bool](shard, `SELECT active FROM pg_replication_slots`)
	})
	r.Start()
	output := awaitProblem(r, `shard s1: another program holds its replication slot.*"pg_recvlogical".*stop that`)
	require.NotContains(t, output, "streaming")
	require.NoError(t, other.Process.Kill())
	require.Error(t, other.Wait())
	awaitNoProblem(r)
}

func TestStallBehindAnAbsentStandby(t *testing.T) {
	r, shard := newStallRigOn(t, stack.PostgresOptions{Version: "18"})
	r.Up()
	shard.AsSuperuser(`SELECT pg_create_physical_replication_slot('gone', true)`)
	shard.AsSuperuser(`ALTER SYSTEM SET synchronized_standby_slots = 'gone'`)
	shard.AsSuperuser(`SELECT pg_reload_conf()`)
	awaitProblem(r, `shard s1: .*waits for the standby of slot gone: .*synchronized_standby_slots`)
	shard.AsSuperuser(`ALTER SYSTEM RESET synchronized_standby_slots`)
	shard.AsSuperuser(`SELECT pg_reload_conf()`)
	awaitNoProblem(r)
}

func TestStallOfAConsumerThatKeepsFailing(t *testing.T) {
	r, shard := newStallRig(t)
	r.Up()
	store, entries := r.Stores["g1"], r.EntriesTable("g1", "by_email")
	store.Exec(`ALTER TABLE ` + entries + ` ADD CONSTRAINT frozen CHECK (false) NOT VALID`)
	shard.Exec(`INSERT INTO users VALUES (2, 'bob')`)
	awaitProblem(r, `gsi.g1: its consumer on \S+ has been failing for .*violates check constraint "frozen"`)
	require.Contains(t, r.Try("wait", "--timeout", "3s").Output(), `violates check constraint "frozen"`)
	store.Exec(`ALTER TABLE ` + entries + ` DROP CONSTRAINT frozen`)
	awaitNoProblem(r)
}

func TestStallBehindALockNamesItsHolder(t *testing.T) {
	r, shard := newStallRig(t)
	r.Up()
	const holder = `.*waits for a lock of the transaction of process \d+ .*pg_terminate_backend`
	release := hold(t, shard, `LOCK users`)
	r.Must("backfill")
	wait := r.Spawn("wait", "--timeout", rig.Timeout.String())
	awaitProblem(r, "shard s1: the backfill of users"+holder)
	release()
	require.Zero(t, wait.ExitStatus(), "a lock is waited out")

	release = hold(t, r.Stores["g1"], `LOCK `+r.EntriesTable("g1", "by_email")+` IN SHARE MODE`)
	shard.Exec(`INSERT INTO users VALUES (2, 'bob')`)
	awaitProblem(r, "gsi.g1: its consumer"+holder)
	release()

	release = hold(t, shard, `LOCK shardstream_`+r.Name+`.state`)
	awaitProblem(r, "shard s1: "+holder)
	release()
	awaitNoProblem(r)
}

func TestStallOfALoadThatTheConsumerCannotAskFor(t *testing.T) {
	r, shard := newStallRig(t)
	// Capture loads a new table unasked, but not a new index.
	r.Up().Stop()
	r.Merge("gsi.indexes", `{second: {table: users, columns: [email]}}`)
	r.Must("setup")
	link := stacktest.NewProxy(t, shard.Server.Addr())
	link.BlackHole()
	r.Start("--roles", "capture")
	r.Start("--roles", "gsi", "--config", r.ConfigWith("shards.s1.url", link.URL(shard.URL)))
	awaitProblem(r, "gsi.g1: its consumer on .* cannot ask shard s1 for a backfill")
	link.Restore()
	awaitNoProblem(r)
}

func TestStallIsNotReportedOfAHugeTransactionOrItsBacklog(t *testing.T) {
	r, shard := newStallRig(t)
	r.Up()
	shard.Exec(`INSERT INTO users SELECT i, i FROM generate_series(2, 1500000) i`)
	wait := r.Spawn("wait", "--timeout", rig.Timeout.String())
	rig.Until(t, "the index has every row", func() bool {
		require.NotContains(t, r.Try("status", "--json").Stdout, `"stalled": true`)
		return r.Status().Targets[0].State == "current" && wait.Log() != ""
	})
	require.Zero(t, wait.ExitStatus())
	require.Contains(t, r.Must("status", "--json"), `"stalled": false`)
}
