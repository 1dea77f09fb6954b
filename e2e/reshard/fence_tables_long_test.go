//go:build long

package reshard_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestEveryTableThatComesAfterAMoveIsFencedBeforeItIsBackfilled(t *testing.T) {
	w := newMoving(t, "", `{"*": {shard_key: tenant}}`)
	s1, running := w.Shards["s1"], w.up()
	w.Must(moveTenant2...)
	w.finish()
	running.Stop()
	w.Start("--roles", allButReshard)

	for table, create := range map[string]string{
		"plain": `CREATE TABLE plain (id int PRIMARY KEY, tenant int NOT NULL)`,
		"parted": `CREATE TABLE parted (id int PRIMARY KEY, tenant int) PARTITION BY HASH (id);
			CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0)`,
		"things": `CREATE TABLE tmp (LIKE things INCLUDING ALL); INSERT INTO tmp TABLE things;
			DROP TABLE things; ALTER TABLE tmp RENAME TO things`,
	} {
		w.EachShard(create)
		w.Must("backfill", "--table", "things")
		w.Wait()
		w.requireNotOwner(w.try("s1", `INSERT INTO %s VALUES (-1, 2)`, table), "s2")
	}
	w.requireNotOwner(w.try("s1", `INSERT INTO parted_0 VALUES (-1, 2)`), "s2")

	t.Log("a backfill waits for as long as its table cannot be fenced")
	writer := w.connect("s1")
	s1.Exec(`ALTER TABLE things DISABLE TRIGGER USER`)
	w.exec(writer, `BEGIN; INSERT INTO things VALUES (9, 4, 'late')`)
	w.Must("backfill", "--table", "things", "--shard", "s1")
	rig.Until(t, "status says why", func() bool {
		return strings.Contains(w.Try("status").Output(), "it waits for the fence")
	})
	w.exec(writer, `COMMIT`)
	w.RequireRight()
	w.requireOwner(2, "s2")

	t.Log("one that becomes local loses its fence, and one that cannot have any is a problem")
	w.EachShard(`CREATE TABLE daily (id int PRIMARY KEY, day date NOT NULL)`)
	w.Merge("tables", `{plain: {local: true}, daily: {shard_key: day}}`)
	w.Must("setup")
	require.NoError(t, w.try("s1", `INSERT INTO plain VALUES (-1, 2)`))
	w.refused("table daily cannot be fenced", "status")
}

func TestOnlyTheOriginalOfAReplicatedTableTakesWrites(t *testing.T) {
	w := newMoving(t, `CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO plans VALUES (1);
		CREATE TABLE rates (id int PRIMARY KEY, rate int) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF rates FOR VALUES FROM (0) TO (10); INSERT INTO rates VALUES (1, 1)`,
		"{things: {shard_key: tenant}, plans: {reference: s1}, rates: {reference: s1, replicate: true}}")
	s2, running := w.Shards["s2"], w.up()
	for _, write := range []string{
		`INSERT INTO rates VALUES (2, 2)`, `UPDATE rates SET rate = 2`, `DELETE FROM low`, `TRUNCATE rates`,
		`TRUNCATE low`, `SET LOCAL session_replication_role = replica; UPDATE low SET rate = 2`,
	} {
		require.NoError(t, w.try("s1", "%s", write))
		require.True(t, w.requireNotOwner(w.try("s2", "%s", write), "s1").IsFinal())
	}
	require.NoError(t, w.try("s2", `DELETE FROM plans`), "the application keeps this one equal")

	shards := map[string]client.Shard{"s1": {URL: w.Shards["s1"].URL}, "s2": {URL: s2.URL}}
	router, err := client.NewRouter(t.Context(), client.New(running.URL(), client.Options{}),
		client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	defer router.Close()
	attempts := 0
	_, err = router.Write(t.Context(), "1", func(tx pgx.Tx) error {
		attempts++
		_, err := tx.Exec(t.Context(), `DELETE FROM rates`)
		return err
	})
	w.requireNotOwner(err, "s1")
	require.Equal(t, 1, attempts)

	running.Stop()
	s2.Exec(`ALTER TABLE low DISABLE TRIGGER USER`)
	w.refused("its copy of reference table rates accepts writes", "check")
	w.Start()
	w.awaitRefusal("s2", `DELETE FROM rates`)

	w.Set("tables.rates", "{reference: s2, replicate: true}")
	w.Must("setup")
	w.requireNotOwner(w.try("s1", `DELETE FROM rates`), "s2")
	s2.Exec(`UPDATE rates SET rate = 3`)
	rig.Until(t, "s1 follows", func() bool { return fmt.Sprint(w.dump("s1", "rates")) == "[(1,3)]" })
	w.Set("tables.rates", "{reference: s2}")
	w.Must("setup")
	require.NoError(t, w.try("s1", `DELETE FROM rates`))
}

func TestTheApplicationOutlivesATeardown(t *testing.T) {
	w := newMoving(t, "", captured)
	requireAllPass := func() {
		t.Helper()
		for shard := range w.Shards {
			require.NoError(t, w.try(shard, "SELECT %s(2), %[1]s('2'), %s(2); "+insertTenant2,
				w.app("require_owner"), w.app("owns")))
		}
	}
	w.Must("setup")
	w.Must("teardown", "--yes", "--targets")
	requireAllPass()

	t.Log("an abandoned move ends on the side that takes its writes")
	running := w.up()
	router, err := client.NewRouter(t.Context(), client.New(running.URL(), client.Options{}), client.RouterOptions{
		Shards: map[string]client.Shard{"s1": {URL: w.Shards["s1"].URL}, "s2": {URL: w.Shards["s2"].URL}},
	})
	require.NoError(t, err)
	defer router.Close()
	w.Must(moveTenant2...)
	w.do("switch-writes")
	running.Stop()
	w.Must("teardown", "--yes", "--abandon-move")
	w.requireOwner(2, "s2")
	token, err := router.Write(t.Context(), "2", func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `DELETE FROM things WHERE name = 'deleted'`)
		return err
	})
	require.NoError(t, err)
	require.Equal(t, "s2", token.Shard)
	w.Shards["s1"].Exec(`SELECT shardstream__fence_` + w.Name + `.skip(); DELETE FROM things WHERE tenant = 2`)

	running = w.up()
	require.False(t, w.MoveStatus().Open)
	w.requireOwner(2, "s2")
	w.RequireRight()
	w.Must("reshard", "start", "--key", "2", "--to", "s1", "--wait")
	w.finish()
	w.requireOwner(2, "s1")

	t.Log("the fence goes only if that is asked for, and comes back with the control database's placement")
	running.Stop()
	w.Must("teardown", "--yes")
	w.Must("teardown", "--yes", "--drop-fence")
	requireAllPass()
	w.Must("setup")
	w.requireOwner(2, "s1")
}

func TestASecondPipelineBlocksAMoveUntilItIsPaused(t *testing.T) {
	w := newMoving(t, `CREATE TABLE logs (id int PRIMARY KEY, name text)`, captured)
	w.up()
	second := rig.New(t, rig.Options{
		Servers: []*stack.Postgres{}, Stores: 1, Schema: things, Tables: "{logs: {local: true}}",
		Indexes: "{by_name: {table: logs, columns: [name]}}",
	})
	for name, shard := range w.Shards {
		second.Shards[name] = shard
		second.Set("shards."+name+".url", "%q", shard.URL)
	}
	refusesSecond := func(args ...string) {
		t.Helper()
		require.Contains(t, second.Try(args...).Stderr, "pipeline "+w.Name+" has a move open here")
	}
	w.Must(moveTenant2...)
	refusesSecond("setup")
	w.do("cancel")

	t.Log("it is no obstacle while it has other tables, and is one as soon as it has a moving one")
	api := second.Up()
	w.Must(moveTenant2...)
	second.Merge("tables", captured)
	second.Set("gsi.indexes.things", "{table: things, columns: [name]}")
	second.Must("setup")
	blocked := "pipeline " + second.Name + " captures table public.things too"
	w.refused(blocked, "reshard", "switch-writes", "--timeout", "0s")
	w.refused(blocked, moveCommand("cancel")...)
	second.Must("shard", "pause", "s1")
	w.refused("shard s2: "+blocked, "reshard", "switch-writes", "--timeout", "0s")
	second.Must("shard", "pause", "s2")
	w.do("switch-writes")
	refusesSecond("shard", "resume", "s1")
	w.Must("reshard", "finish", "--grace", "1ms")
	second.Must("shard", "resume", "s1")
	second.Must("shard", "resume", "s2")
	second.RequireRight()
	require.Equal(t, "s2", api.Lookup("things", "moved").Matches[0].Shard)
	w.refused(blocked, "reshard", "start", "--key", "4", "--to", "s2")
}
