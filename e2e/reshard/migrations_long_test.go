//go:build long

package reshard_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestEveryWayToConvertAColumnHoldsCutoversUntilBothShardsHaveIt(t *testing.T) {
	for name, c := range map[string]struct{ first, second, migration, refusal string }{
		"on the new shard first": {"s2", "s1", toCents, "rewritten on s2"},
		"to another type": {
			"s1", "s2", `ALTER TABLE things ALTER price TYPE bigint USING price * 100`, `in column "price"`,
		},
		"by a new column": {"s1", "s2", `ALTER TABLE things ADD cents numeric;
			ALTER TABLE things ALTER cents TYPE numeric USING price * 100;
			ALTER TABLE things DROP price; ALTER TABLE things RENAME cents TO price`, "rewritten on s1"},
		"by a new table": {"s2", "s1", `CREATE TABLE next (LIKE things INCLUDING ALL);
			INSERT INTO next SELECT id, tenant, name, price * 100 FROM things;
			DROP TABLE things; ALTER TABLE next RENAME TO things`, ""},
		"by an update that a tool records": {"s1", "s2", `INSERT INTO schema_migrations VALUES (7);
			UPDATE things SET price = price * 100 WHERE price < 100`, `lists migration "7" on s1 and not on s2`},
	} {
		t.Run(name, func(t *testing.T) {
			w := newPriced(t)
			w.Shards[c.first].Exec(c.migration)
			w.refused(c.refusal, "reshard", "switch-writes", "--timeout", "3s")
			w.Shards[c.second].Exec(c.migration)
			w.do("switch-writes", "finish")
			require.Equal(t, 150.0, w.price("s2"))
			w.RequireRight()
		})
	}
}

func TestAMigrationAfterTheCutoverSurvivesARollbackAndACancelledMove(t *testing.T) {
	w := newPriced(t)
	w.do("switch-writes")
	w.Shards["s2"].Exec(toCents)
	w.awaitProblem("rewritten on s2")
	w.Shards["s1"].Exec(toCents)
	w.do("rollback")
	require.Equal(t, 150.0, w.price("s1"))

	w.Shards["s1"].Exec(toCents)
	w.awaitProblem("rewritten on s1")
	w.do("cancel")
	w.refused("rewritten on s1", moveTenant2...)
	w.Must("reshard", "confirm-migration")
	w.do("switch-writes")
	require.Equal(t, 15000.0, w.price("s2"))
}

func TestAMigrationCountsThatComesBeforeAnyProcessHasSeenTheMove(t *testing.T) {
	w := newTables(t, priced, captured)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (2, 2, 'moving', 1.5)`)
	w.up().Stop()
	w.Must("reshard", "start", "--key", "2", "--to", "s2")
	w.Shards["s1"].Exec(toCents)
	w.Start()
	w.awaitProblem("rewritten on s1")
}

func TestDDLThatCommitsInsideACutoverStopsIt(t *testing.T) {
	w := newPriced(t)
	// The cutover has passed its checks, and waits for this transaction.
	migration := w.connect("s1")
	w.exec(migration, `BEGIN; UPDATE things SET name = 'held'`)
	switching := w.Spawn("reshard", "switch-writes", "--budget", "10s", "--timeout", "0s")
	rig.Until(t, "the cutover waits", func() bool {
		return rig.Value[bool](w.Shards["s1"], `SELECT EXISTS (
			SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
			WHERE locktype = 'advisory' AND NOT granted AND datname = current_database())`)
	})
	w.exec(migration, `CREATE TABLE notes (tenant int); INSERT INTO notes VALUES (2); COMMIT`)
	require.Equal(t, 1, switching.ExitStatus())
	require.Zero(t, w.MoveStatus().Writes)
}

func TestColumnsThatAreAddedOrRenamedArriveAsTheirOwnerHasThem(t *testing.T) {
	w := newPriced(t)
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	epoch := w.MoveStatus().Epoch
	w.EachShard(`ALTER TABLE things ADD note text`)
	s2.Exec(`VACUUM FULL things`)
	w.do("switch-reads")
	require.Equal(t, epoch+1, w.MoveStatus().Epoch, "neither needs a new copy")

	// The replica's row takes the new shard's default, which the old shard never gives it.
	s2.Exec(`ALTER TABLE things ADD stock int; ALTER TABLE things ALTER stock SET DEFAULT 5`)
	s1.Exec(`UPDATE things SET name = 'written between'`)
	rig.Until(t, "the copy has the default", func() bool {
		return rig.Value[bool](s2, `SELECT EXISTS (SELECT FROM things WHERE stock = 5)`)
	})
	s1.Exec(`ALTER TABLE things ADD stock int; ALTER TABLE things ALTER stock SET DEFAULT 5`)
	w.do("switch-writes")
	require.Equal(t, []string{`(2,2,"written between",1.5,,)`}, w.dump("s2", "things"))

	const swap = `ALTER TABLE things RENAME name TO was; ALTER TABLE things RENAME note TO name;
		ALTER TABLE things RENAME was TO note; ALTER TABLE things ADD token uuid DEFAULT gen_random_uuid()`
	s1.Exec(swap)
	s2.Exec(swap)
	owned := w.dump("s2", "things")
	w.do("rollback")
	require.Equal(t, owned, w.dump("s1", "things"))
}

func TestAPartitionThatIsAttachedJustBeforeTheSwitchMovesToo(t *testing.T) {
	w := newTables(t, `CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text) PARTITION BY RANGE (id);
		CREATE TABLE early PARTITION OF things FOR VALUES FROM (0) TO (10)`, captured)
	w.Shards["s2"].Exec(`CREATE TABLE late PARTITION OF things DEFAULT`)
	w.up()
	w.Must(moveTenant2...)
	w.Shards["s1"].Exec(`CREATE TABLE late AS SELECT 11 AS id, 2 AS tenant, text 'loaded' AS name;
		ALTER TABLE late ALTER id SET NOT NULL, ALTER tenant SET NOT NULL;
		ALTER TABLE things ATTACH PARTITION late DEFAULT`)
	w.do("switch-writes", "finish")
	require.Equal(t, []string{"(11,2,loaded)"}, w.dump("s2", "things"))
}

func TestRowsWrittenBetweenTwoShardsMigrationsDoNotStopTheMove(t *testing.T) {
	w := newPriced(t)
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	for i, migration := range []string{"RENAME price TO cost", "ALTER name TYPE varchar", "DROP cost"} {
		s2.Exec("ALTER TABLE things " + migration)
		s1.Exec(`UPDATE things SET name = $1`, migration)
		w.awaitProblem("differs between s1 and s2")
		s1.Exec("ALTER TABLE things " + migration)
		w.do("switch-reads")
		require.Equal(t, w.dump("s1", "things"), w.dump("s2", "things"), i)
	}
}

func TestAnUpdateByHandReachesEachRowOnceWhileTheMoveIsPaused(t *testing.T) {
	w := newPriced(t)
	// A switch is under way, and has only this transaction to wait for.
	writer := w.connect("s1")
	w.exec(writer, `BEGIN; UPDATE things SET name = 'held'`)
	switching := w.Spawn("reshard", "switch-writes", "--timeout", rig.Timeout.String())
	w.awaitWaiting("written to the moving keys")
	w.Must("reshard", "pause")
	w.exec(writer, `COMMIT`)
	w.EachShard(`UPDATE things SET price = price * 100 WHERE ` + w.app("owns(tenant)"))
	require.Zero(t, w.MoveStatus().Writes)
	w.Must("reshard", "resume")
	w.do("switch-writes")
	switching.ExitStatus()
	require.Equal(t, 150.0, w.price("s2"))
}

const ranged = `CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text) PARTITION BY RANGE (id);
	CREATE TABLE early PARTITION OF things FOR VALUES FROM (0) TO (10);`

func TestRowsThatAreAttachedToACopyAreNotDeletedWithIt(t *testing.T) {
	w := newTables(t, ranged, captured)
	w.up()
	w.Must(moveTenant2...)
	w.do("switch-writes")
	w.Shards["s2"].Exec(`CREATE TABLE late PARTITION OF things DEFAULT`)
	w.Shards["s1"].Exec(`CREATE TABLE late (LIKE things); INSERT INTO late VALUES (11, 2, 'only here');
		ALTER TABLE things ATTACH PARTITION late DEFAULT`)
	w.awaitProblem("was attached with rows of keys that another shard owns")
	w.refused("was attached with rows", moveCommand("finish")...)
	require.Equal(t, []string{"(11,2,\"only here\")"}, w.dump("s1", "late"))

	w.Shards["s2"].Exec(`INSERT INTO things VALUES (11, 2, 'carried')`)
	w.Shards["s1"].Exec(`SELECT ` + w.own("skip") + `(); DELETE FROM late`)
	w.do("finish")
	require.Equal(t, []string{"(11,2,carried)"}, w.dump("s2", "things"))
}

func TestCancelRemovesCopiesFromDetachedPartitionsAndRefusesRowsMadeFromCopies(t *testing.T) {
	w := newTables(t, ranged, `{things: {shard_key: tenant}, "*": {shard_key: tenant}}`)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (1, 2, 'old')`)
	w.up()
	w.Must(moveTenant2...)
	for _, shard := range w.Shards {
		shard.Exec(`CREATE TABLE names (id int PRIMARY KEY, tenant int NOT NULL);
			INSERT INTO names SELECT id, tenant FROM things; ALTER TABLE things DETACH PARTITION early`)
	}
	w.awaitProblem("table names was added during the move")
	w.refused("table names was added during the move", moveCommand("cancel")...)

	w.Shards["s2"].Exec(`SELECT ` + w.own("skip") + `(); DELETE FROM names`)
	w.do("cancel")
	require.Equal(t, []string{"(1,2,old)"}, w.dump("s1", "early"))
	require.Empty(t, w.dump("s2", "early"))
}
