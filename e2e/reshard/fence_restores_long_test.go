//go:build long

package reshard_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const insertTenant2 = `INSERT INTO things VALUES (-1, 2)`

func (w *world) finish() {
	w.t.Helper()
	w.do("switch-writes")
	w.Must("reshard", "finish", "--grace", "1ms")
}

func TestAnOldShardIsFencedWhicheverBackupItIsRestoredFrom(t *testing.T) {
	w := newMoving(t, "", captured)
	s1, beforeSetup := w.Shards["s1"], w.backUp("s1")
	running := w.up()
	w.Must(moveTenant2...)
	beforeCutover := w.backUp("s1")
	w.do("switch-writes")
	beforeFinish := w.backUp("s1")
	w.Must("reshard", "finish", "--grace", "1ms")
	beforeSecondMove := w.backUp("s1")
	w.Must("reshard", "start", "--key", "4", "--to", "s2", "--wait")
	w.finish()
	w.Shards["s2"].Exec(`DELETE FROM things WHERE name = 'deleted'`)

	for i, restore := range []func(*rig.Database){beforeCutover, beforeFinish, beforeSecondMove, beforeSetup} {
		t.Log("backup", i)
		running.Stop()
		restore(s1)
		if i == 3 {
			w.Must("setup")
		} else {
			w.refused("it does not enforce the placement", "status")
		}
		running = w.Start()
		require.Equal(t, []string{"moved s2", "on s1 s2"}, w.indexed(running, "moved", "deleted", "on s1"))
		w.requireOwner(2, "s2")
		w.requireOwner(4, "s2")
		w.requireOwner(6, "s1")
		s1.Exec(`SELECT ` + w.own("skip") + `(); DELETE FROM things`)
		w.RequireRight()
	}
}

func TestAShardRestoredToBeforeAnOpenMoveTakesNoKeyThatItShouldNot(t *testing.T) {
	w := newMoving(t, "", captured)
	s1, s2, running := w.Shards["s1"], w.Shards["s2"], w.up()
	restoreS1, restoreS2 := w.backUp("s1"), w.backUp("s2")
	w.Must(moveTenant2...)
	w.do("switch-reads", "switch-writes")
	s2.Exec(`DELETE FROM things WHERE name = 'deleted'`)

	t.Log("the old shard")
	running.Stop()
	restoreS1(s1)
	w.refused("it has forgotten a cutover", "status")
	running = w.Start()
	require.Equal(t, []string{"moved s2"}, w.indexed(running, "moved", "deleted"))
	rig.Until(t, "the copy is made again", func() bool { return len(w.dump("s1", "things")) == 2 })
	w.awaitReady()
	w.requireOwner(2, "s2")

	t.Log("the new shard")
	running.Stop()
	restoreS2(s2)
	running = w.Start()
	w.awaitProblem("has lost the rows that it was handed")
	w.awaitRefusal("s2", insertTenant2)
	w.awaitRefusal("s2", "SET TRANSACTION READ ONLY; SELECT %s(2)", w.app("require_owner"))
	w.awaitRefusal("s1", insertTenant2)
	require.NoError(t, w.try("s2", `INSERT INTO things VALUES (-1, 1)`))

	t.Log("both, so that the cutover has never happened")
	running.Stop()
	restoreS1(s1)
	restoreS2(s2)
	w.Start()
	rig.Until(t, "the copy is made again", func() bool { return len(w.dump("s2", "things")) == 3 })
	w.awaitReady()
	w.requireOwner(2, "s1")
	w.finish()
	require.Equal(t, []string{"(1,2,moved)", "(2,2,deleted)", `(4,1,"on s2")`}, w.dump("s2", "things"))
	w.RequireRight()
}

func TestANewShardRestoredToBeforeAFinishedMoveRefusesTheKeysThatItLacks(t *testing.T) {
	w := newMoving(t, "", captured)
	s1, s2, running := w.Shards["s1"], w.Shards["s2"], w.up()
	restoreS1, beforeMove := w.backUp("s1"), w.backUp("s2")
	w.Must(moveTenant2...)
	beforeCutover := w.backUp("s2")
	w.do("switch-writes")
	afterCutover := w.backUp("s2")
	w.Must("reshard", "finish", "--grace", "1ms")
	restart := func(restore func(*rig.Database)) {
		running.Stop()
		restore(s2)
		running = w.Start()
		w.Wait()
	}

	restart(afterCutover)
	w.requireOwner(2, "s2")
	w.awaitHealthy()

	for _, restore := range []func(*rig.Database){beforeCutover, beforeMove} {
		restart(restore)
		require.Empty(t, w.awaitRefusal("s2", insertTenant2).Owner)
		require.Empty(t, w.awaitRefusal("s2", "SELECT %s(2)", w.app("require_owner")).Owner)
		w.requireOwner(1, "s2")
		w.refused("lacks their rows", "check")
		w.refused("lacks their rows", "reshard", "plan", "--key", "4", "--to", "s2")
	}
	_, accept, _ := strings.Cut(w.Try("check").Output(), "then run here: ")
	accept, _, _ = strings.Cut(accept, "\n")
	s2.Exec(`SELECT ` + w.own("skip") + `(); INSERT INTO things VALUES (1, 2, 'loaded')`)
	s2.Exec(accept)
	w.awaitHealthy()
	w.requireOwner(2, "s2")
	w.RequireRight()

	t.Log("with both shards restored, the old one has the rows, and is given the key back")
	running.Stop()
	restoreS1(s1)
	beforeMove(s2)
	w.Start()
	w.Wait()
	w.awaitRefusal("s1", insertTenant2)
	w.awaitRefusal("s2", insertTenant2)
	w.Must("reshard", "adopt", "--key", "2", "--to", "s1")
	w.awaitHealthy()
	w.requireOwner(2, "s1")
	w.RequireRight()
}

func TestACloneIsRefusedAndAShardWithNoKeysIsFenced(t *testing.T) {
	w := newMoving(t, "", captured)
	w.Set("placement", "{ring: {}, directory: {'1': s2, '2': s1, '4': s1}}")
	running := w.up()
	whole := w.backUp("s1")
	tablesOnly := w.backUp("s1", "--schema=public", "--no-publications", "--clean", "--if-exists")
	s3 := w.AddShard(nil)
	s3.AllowReplica()
	const clone = "it has tenants' rows, as a clone of another shard would, in things"

	whole(s3)
	w.refused("this database is a copy", "setup")
	s3.Exec("DROP SCHEMA shardstream_" + w.Name + ", shardstream__app_" + w.Name + " CASCADE")
	w.refused(clone, "setup")
	tablesOnly(s3)
	w.refused(clone, "check")
	s3.Exec(`TRUNCATE things`)
	w.Must("setup")
	w.requireNotOwner(w.try("s3", insertTenant2), "s1")
	w.RequireRight()

	t.Log("no key has moved, so the file can still give it one")
	w.Set("placement", "{ring: {shards: [s1, s2]}, directory: {'1': s2, '2': s1, '4': s1, '6': s3}}")
	w.Must("setup")
	s3.Exec(`INSERT INTO things VALUES (6, 6, 'on s3')`)
	w.RequireRight()

	t.Log("a move fences the shards that have no part in it, and those that come later")
	w.Must("reshard", "start", "--key", "2", "--to", "s3", "--wait")
	w.finish()
	rig.Until(t, "s2 knows the new owner", func() bool { return w.awaitRefusal("s2", insertTenant2).Owner == "s3" })
	running.Stop()
	s4 := w.AddShard(nil)
	w.backUp("s2")(s4)
	s4.Exec("DROP SCHEMA shardstream_" + w.Name + " CASCADE")
	w.refused(clone, "setup")
	s4.Exec(`TRUNCATE things`)
	w.Must("setup")
	w.requireOwner(2, "s3")
	w.Start()
	w.RequireRight()
	w.Must("check")

	t.Log("a shard that is removed goes on sending routers to the owner")
	require.Contains(t, w.Try("shard", "remove", "s4", "--yes").Stderr, "it keeps its fence")
	w.requireOwner(2, "s3")
}
