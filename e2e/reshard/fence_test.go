package reshard_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// backUp dumps a shard, and returns the function that replaces all that is in a database with that dump.
func (w *world) backUp(shard string, flags ...string) (restore func(into *rig.Database)) {
	run := func(d *rig.Database, input, program string, args ...string) string {
		command := d.Server.Client(w.t.Context(), d.Name, program, args...)
		var stderr strings.Builder
		command.Stdin, command.Stderr = strings.NewReader(input), &stderr
		output, err := command.Output()
		require.NoError(w.t, err, stderr.String())
		return string(output)
	}
	dump := run(w.Shards[shard], "", "pg_dump", append(flags, "--no-owner")...)
	return func(into *rig.Database) {
		schemas := rig.Column[string](into, `SELECT nspname::text FROM pg_namespace WHERE nspname ~ '^shardstream_'`)
		script := fmt.Sprintf(`DROP PUBLICATION IF EXISTS shardstream_%s; DROP SCHEMA %s CASCADE;
			SET ROLE %s; CREATE SCHEMA public;`, w.Name, pg.Idents(append(schemas, "public")), into.Role)
		run(into, script+"\n"+dump, "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "-f-")
	}
}

// app names one of the functions that applications call.
func (w *world) app(name string) string { return placement.OwnerCheckSchema(w.Name) + "." + name }

// try runs a statement on a shard, and rolls it back.
func (w *world) try(shard, format string, args ...any) error {
	w.t.Helper()
	tx, err := w.Shards[shard].Pool.Begin(w.t.Context())
	require.NoError(w.t, err)
	defer tx.Rollback(w.t.Context()) //nolint:errcheck // the pool discards a connection on which it fails
	return pg.Exec(w.t.Context(), tx, fmt.Sprintf(format, args...))
}

// requireOwner requires that one shard passes require_owner and takes a row of things, and that all others refuse both
// and name it.
func (w *world) requireOwner(tenant int, owner string) {
	w.t.Helper()
	for shard := range w.Shards {
		for _, sql := range []string{"INSERT INTO things VALUES (-1, %d)", "SELECT " + w.app("require_owner(%d)")} {
			if err := w.try(shard, sql, tenant); shard == owner {
				require.NoError(w.t, err, "%s: %s", shard, sql)
			} else {
				require.Error(w.t, err, "%s: %s", shard, sql)
				w.requireNotOwner(err, owner)
			}
		}
	}
}

func (w *world) awaitRefusal(shard, format string, args ...any) (refusal placement.NotOwner) {
	w.t.Helper()
	rig.Until(w.t, shard+" refuses "+format, func() (refused bool) {
		refusal, refused = placement.AsNotOwner(w.try(shard, format, args...))
		return refused
	})
	return refusal
}

func (w *world) awaitHealthy() {
	w.t.Helper()
	rig.Until(w.t, "status finds no problem", func() bool { return w.Try("status").Status == 0 })
}

// newMoving has the rows "moved" and "deleted" of tenant 2 on s1, and a row of a tenant that stays on each shard.
func newMoving(t *testing.T, schema, tables string) *world {
	t.Helper()
	w := newTables(t, things+schema, tables)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (1, 2, 'moved'), (2, 2, 'deleted'), (3, 4, 'on s1')`)
	w.Shards["s2"].Exec(`INSERT INTO things VALUES (4, 1, 'on s2')`)
	return w
}

// indexed lists the names that the index has, each with the shard that published it.
func (w *world) indexed(api *rig.Process, names ...string) (found []string) {
	w.t.Helper()
	w.Wait()
	for _, name := range names {
		for _, match := range api.Lookup("by_name", name).Matches {
			found = append(found, name+" "+match.Shard)
		}
	}
	return found
}

func TestTheFenceOutlastsARestoreANewTableAndATeardown(t *testing.T) {
	w := newMoving(t, `CREATE TABLE countries (code text PRIMARY KEY)`,
		"{things: {shard_key: tenant}, countries: {reference: s1, replicate: true}}")
	s1, running := w.Shards["s1"], w.up()
	w.requireNotOwner(w.try("s2", `INSERT INTO countries VALUES ('de')`), "s1")
	restore := w.backUp("s1")
	w.Must(moveTenant2...)
	w.do("switch-writes")
	w.Must("reshard", "finish", "--grace", "1ms")
	w.Shards["s2"].Exec(`DELETE FROM things WHERE name = 'deleted'`)

	t.Log("the old shard is restored to before the move, and only capture looks after it")
	running.Stop()
	restore(s1)
	w.refused("shard s1: it does not enforce the placement", "check")
	w.refused("shard s1: it does not enforce the placement", "status")
	running = w.Start("--roles", allButReshard)
	require.Equal(t, []string{"moved s2", "on s1 s1"}, w.indexed(running, "moved", "deleted", "on s1"))
	w.requireOwner(2, "s2")
	s1.Exec(`SELECT ` + w.own("skip") + `(); DELETE FROM things WHERE tenant = 2`)
	running.Stop()

	t.Log("a table is added")
	w.EachShard(`CREATE TABLE notes (id int PRIMARY KEY, tenant int8)`)
	w.Set("tables.notes", "{shard_key: tenant}")
	w.refused("table notes is not fenced yet", "check")
	w.Must("setup")
	w.requireNotOwner(w.try("s1", `INSERT INTO notes VALUES (1, 2)`), "s2")

	t.Log("the pipeline is removed, and set up again from the file that it began with")
	for range 2 {
		require.Contains(t, w.Try("teardown", "--yes", "--targets").Stderr, `"directory":{"2":"s2"}`)
		w.requireOwner(2, "s2")
		w.requireOwner(4, "s1")
	}
	require.NoError(t, w.try("s2", `INSERT INTO countries VALUES ('de')`), "nothing replicates it any more")
	require.Equal(t, "s2", w.route(2))
	w.Must("setup")
	w.requireOwner(2, "s2")
	require.Equal(t, "s2", w.route(2))
	w.Start()
	w.RequireRight()
	w.Must("check")
}
