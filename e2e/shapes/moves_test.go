package shapes_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema/placement"
)

// mover is a pipeline that starts with even keys on s1 and odd ones on s2.
type mover struct {
	*rig.Rig
	t *testing.T
}

const moveThings = `CREATE TABLE things (id int PRIMARY KEY, k int NOT NULL, email text);`

func newMover(t *testing.T, schema, tables string) mover {
	t.Helper()
	r := lookupRig(t, moveThings+schema, tables, "things")
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	r.Shards["s1"].Exec(`INSERT INTO things VALUES (2, 2, 'moves'), (4, 4, 'stays')`)
	return mover{r, t}
}

func moveKey2(command string, more ...string) []string {
	return append([]string{"reshard", command, "--key", "2", "--to", "s2"}, more...)
}

func (m mover) do(actions ...string) {
	m.t.Helper()
	for _, action := range actions {
		if action == "finish" || action == "cancel" {
			m.Must("reshard", action, "--grace", "0s")
		} else {
			m.Must("reshard", action, "--budget", "2s", "--timeout", rig.Timeout.String())
		}
	}
}

func (m mover) refused(text string, args ...string) {
	m.t.Helper()
	outcome := m.Try(args...)
	require.Equal(m.t, 1, outcome.Status, "%s\n%s", text, outcome.Output())
	require.Contains(m.t, outcome.Output(), text)
}

func (m mover) await(what string, holds func(rig.MoveStatus) bool) {
	m.t.Helper()
	rig.Until(m.t, what, func() bool { return holds(m.MoveStatus()) })
}

// rows gives a table's rows on a shard, in order.
func (m mover) rows(shard, table string) string {
	m.t.Helper()
	rows := rig.Column[string](m.Shards[shard], `SELECT t::text FROM `+table+` t`)
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

func (m mover) isFenced(shard, write string) bool {
	m.t.Helper()
	tx, err := m.Shards[shard].Pool.Begin(m.t.Context())
	require.NoError(m.t, err)
	defer func() { _ = tx.Rollback(m.t.Context()) }()
	_, err = tx.Exec(m.t.Context(), write)
	_, refused := placement.AsNotOwner(err)
	require.True(m.t, refused || err == nil, "%v", err)
	return refused
}

func TestMovePlanNamesWhatItCannotCarry(t *testing.T) {
	m := newMover(t, `
		CREATE TABLE files (id int PRIMARY KEY, thing int REFERENCES things);
		CREATE TABLE parts (id int PRIMARY KEY, thing int) PARTITION BY RANGE (id);
		CREATE TABLE early PARTITION OF parts DEFAULT;
		ALTER TABLE early ADD FOREIGN KEY (thing) REFERENCES things;
		CREATE TABLE models (id int PRIMARY KEY, k int, name text, thing int REFERENCES things);
		CREATE TABLE prices (id int PRIMARY KEY, k int NOT NULL, model int REFERENCES models);
		CREATE TABLE keyless (k int);
		CREATE TABLE paused (id int PRIMARY KEY, k int NOT NULL);
		CREATE TABLE narrow (id int PRIMARY KEY, k int NOT NULL);
		CREATE TABLE logins (id int PRIMARY KEY, password text)`,
		`{"*": {shard_key: k}, paused: {shard_key: k}, narrow: {shard_key: k, only: [id]},
		  logins: {local: true, exclude: [password]}, users: {schemas: "t_*"}}`)
	s1, s2 := m.Shards["s1"], m.Shards["s2"]
	s1.Exec(`CREATE TABLE partial (id int PRIMARY KEY, k int NOT NULL); INSERT INTO partial VALUES (1, 4);
		INSERT INTO keyless VALUES (4), (NULL); INSERT INTO files VALUES (1, 4), (2, NULL);
		INSERT INTO models VALUES (1, NULL, 'ours', 4), (2, 2, 'own', 2);
		INSERT INTO prices VALUES (1, 4, 1), (2, 2, 2)`)
	s2.Exec(`INSERT INTO models VALUES (1, NULL, 'theirs', NULL); CREATE TABLE theirs (id int PRIMARY KEY, k int)`)
	s2.Exec(lookupTenant("t_2", "a"))
	m.Must("setup")
	unblocked := m.Try(moveKey2("plan")...)
	require.Zero(t, unblocked.Status, unblocked.Output())
	require.Contains(t, unblocked.Stderr, "table partial: it will not be copied")

	for _, c := range []struct{ do, undo, problem string }{
		{"INSERT INTO files VALUES (9, 2)", "DELETE FROM files WHERE id = 9",
			`table files: its local rows stay, and refer by files_thing_fkey to rows of things that move, ` +
				`such as those of key "2"`},
		{"INSERT INTO parts VALUES (9, 2)", "DELETE FROM parts", "table parts: its local rows stay"},
		{"UPDATE models SET thing = 2 WHERE id = 1", "UPDATE models SET thing = NULL WHERE id = 1",
			"table models: its local rows stay"},
		{"INSERT INTO prices VALUES (9, 2, 1)", "DELETE FROM prices WHERE id = 9",
			"table prices: its moving rows refer by prices_model_fkey to 1 local rows of models, " +
				"which stay and have no equal on s2"},
		{"INSERT INTO partial VALUES (9, 2)", "DELETE FROM partial WHERE id = 9", "shard s2 lacks the table"},
		{"INSERT INTO keyless VALUES (2)", "DELETE FROM keyless WHERE k = 2",
			"is left out of capture, because it has no primary key"},
		{"INSERT INTO paused VALUES (1, 2); CREATE TABLE heir () INHERITS (paused)", "DROP TABLE heir",
			"is paused, because other tables inherit from it"},
		{"ALTER TABLE narrow ADD note text", "ALTER TABLE narrow DROP note", `column "note" is excluded`},
		{"ALTER TABLE prices ADD password text", "ALTER TABLE prices DROP password",
			`column "password" awaits approval`},
		{lookupTenant("t_1", "a"), "DROP SCHEMA t_1 CASCADE", "table users: it has one schema a tenant"},
	} {
		s1.Exec(c.do)
		m.refused(c.problem, moveKey2("plan")...)
		s1.Exec(c.undo)
	}

	s2.Exec(`DROP SCHEMA t_2 CASCADE`)
	s1.Exec(`INSERT INTO keyless VALUES (2); INSERT INTO prices VALUES (9, 2, 1);
		UPDATE models SET name = 'theirs' WHERE id = 1`)
	m.Must(moveKey2("plan", "--leave", "keyless")...)
	// A move by placement lists no keys.
	next := filepath.Join(m.Dir, "next.yaml")
	require.NoError(t, os.WriteFile(next, []byte("modulo: {shards: [s2, s1]}"), 0o600))
	m.refused(`such as those of key "4"`, "reshard", "plan", "--placement", next, "--leave", "keyless")
}

func TestMoveCarriesAPatternsTablesAndLeavesLocalRows(t *testing.T) {
	m := newMover(t, `
		CREATE TABLE files (id int PRIMARY KEY, thing int REFERENCES things);
		CREATE TABLE optional (id int PRIMARY KEY, k text);
		CREATE TABLE keyless (k int NOT NULL, code text NOT NULL, UNIQUE (k, code));
		CREATE TABLE named (id int PRIMARY KEY, k int NOT NULL);
		CREATE TABLE virtual (k int, id int, n int, large text, PRIMARY KEY (k, id));
		ALTER TABLE virtual ALTER large SET STORAGE EXTERNAL`,
		`{"*": {shard_key: k}, named: {shard_key: k}}`)
	// Whatever the ring makes of a local row's record key, or of the empty key, those rows must stay.
	m.Set("placement", "{ring: {shards: [s1]}}")
	next := filepath.Join(m.Dir, "next.yaml")
	require.NoError(t, os.WriteFile(next, []byte(`{ring: {shards: [s2]}, directory: {"4": s1}}`), 0o600))
	s1, s2 := m.Shards["s1"], m.Shards["s2"]
	generated := "VIRTUAL"
	if rig.Value[bool](s1, `SELECT current_setting('server_version_num')::int < 180000`) {
		generated = "STORED"
	}
	m.EachShard(`ALTER TABLE virtual ADD twice int GENERATED ALWAYS AS (2 * n) ` + generated)
	s1.Exec(`INSERT INTO files VALUES (1, 4);
		INSERT INTO optional VALUES (1, NULL), (2, '2'), (3, NULL), (4, '2'), (5, '');
		INSERT INTO keyless VALUES (2, 'a'), (4, 'a'); INSERT INTO named VALUES (1, 2);
		INSERT INTO virtual (k, id, n, large) SELECT 2, id, 0, repeat(id::text, 9000) FROM generate_series(1, 4) id`)
	s2.Exec(`INSERT INTO files VALUES (1, NULL); INSERT INTO optional VALUES (9, NULL)`)
	running := m.Up()
	m.Must("reshard", "start", "--placement", next, "--buckets", "1", "--wait")

	// Capture reads the large values back long after these updates, when the rows have changed again.
	running.Stop()
	s1.Exec(`UPDATE virtual SET n = 1`)
	s1.Exec(`UPDATE virtual SET id = 11 WHERE id = 1; DELETE FROM virtual WHERE id IN (2, 3)`)
	s1.Exec(`UPDATE virtual SET id = 21 WHERE id = 11; UPDATE virtual SET large = repeat('x', 9000) WHERE id = 4;
		INSERT INTO virtual (k, id, n, large) VALUES (2, 3, 7, repeat('y', 9000)); UPDATE virtual SET n = n + 1`)
	s1.Exec(`UPDATE optional SET k = '2' WHERE id = 3; UPDATE optional SET k = NULL WHERE id = 4;
		INSERT INTO optional VALUES (6, NULL)`)
	m.EachShard(`ALTER TABLE named RENAME TO renamed`)
	s1.Exec(`INSERT INTO renamed VALUES (2, 2)`)
	running = m.Start()
	app := lookupConnect(t, m.Rig, running)
	const digests = "(SELECT id, n, twice, md5(large) FROM virtual)"
	virtual := m.rows("s1", digests)
	rig.Until(t, "the copy has followed", func() bool { return m.rows("s2", digests) == virtual })

	// A migration reaches the shards one by one.
	s1.Exec(`CREATE TABLE late (id int PRIMARY KEY, k int NOT NULL); INSERT INTO late VALUES (1, 2), (2, 4)`)
	m.refused("table late: it holds rows of moving keys", "reshard", "switch-writes", "--timeout", "1s")
	s2.Exec(`CREATE TABLE late (id int PRIMARY KEY, k int NOT NULL)`)
	m.EachShard(`ALTER TABLE keyless RENAME TO codes`)
	m.do("switch-writes")
	app.requireFound("things", "moves", "s2 2 2")

	for write, fenced := range map[string]bool{
		"INSERT INTO late VALUES (3, 2)":                  true,
		"DELETE FROM codes WHERE k = 2":                   true,
		"UPDATE optional SET k = '' WHERE id = 1":         true,
		"UPDATE optional SET k = NULL WHERE id = 2":       true,
		"INSERT INTO optional VALUES (7, NULL)":           false,
		"UPDATE optional SET id = 7 WHERE id = 1":         false,
		"UPDATE optional SET k = '4' WHERE id = 1":        false,
		"DELETE FROM optional WHERE k IS NULL":            false,
		"INSERT INTO files VALUES (7, 4); TRUNCATE files": false,
	} {
		require.Equal(t, fenced, m.isFenced("s1", write), write)
	}

	s1.Exec(`INSERT INTO files VALUES (2, 2)`)
	m.refused("table files: its local rows stay", "reshard", "finish", "--grace", "0s")
	s1.Exec(`DELETE FROM files WHERE id = 2`)
	m.do("finish")
	for table, want := range map[string][2]string{
		"things":   {"(4,4,stays)", "(2,2,moves)"},
		"files":    {"(1,4)", "(1,)"},
		"optional": {"(1,) (4,) (6,)", `(2,2) (3,2) (5,"") (9,)`},
		"codes":    {"(4,a)", "(2,a)"},
		"renamed":  {"", "(1,2) (2,2)"},
		"late":     {"(2,4)", "(1,2)"},
		digests:    {"", virtual},
	} {
		require.Equal(t, want, [2]string{m.rows("s1", table), m.rows("s2", table)}, table)
	}
	app.requireFound("things", "moves", "s2 2 2")
	m.RequireRight()

	// The fence takes in a pattern's new table, and one that is named later.
	s1.Exec(`CREATE TABLE later (id int PRIMARY KEY, k int NOT NULL)`)
	rig.Until(t, "the new table is fenced", func() bool { return m.isFenced("s1", "INSERT INTO later VALUES (1, 2)") })
	running.Stop()
	m.EachShard(`CREATE TABLE added (LIKE things INCLUDING ALL)`)
	m.Set("tables.added", "{shard_key: k}")
	m.Set("gsi.indexes.added", "{table: added, columns: [email]}")
	app = lookupConnect(t, m.Rig, m.Up())
	require.True(t, m.isFenced("s1", `INSERT INTO added VALUES (3, 2, 'astray')`))
	s2.Exec(`INSERT INTO added VALUES (3, 2, 'home')`)
	m.Wait()
	app.requireFound("added", "home", "s2 2 3")
}

func TestMoveKeepsTheCopiesOfATableThatItsNewOwnerLacks(t *testing.T) {
	m := newMover(t, `CREATE TABLE notes (id int PRIMARY KEY, k int NOT NULL);
		CREATE TABLE countries (code text PRIMARY KEY); CREATE TABLE currencies (code text PRIMARY KEY)`,
		`{"*": {shard_key: k},
		countries: {reference: s1, replicate: true}, currencies: {reference: s1, replicate: true}}`)
	s1, s2 := m.Shards["s1"], m.Shards["s2"]
	s1.Exec(`INSERT INTO notes VALUES (1, 2); INSERT INTO countries VALUES ('de')`)
	m.Up()

	// A reference table goes from its copy first, and then from its home. The other goes on.
	rig.Until(t, "s2 has the country", func() bool { return m.rows("s2", "countries") == "(de)" })
	s2.Exec(`DROP TABLE countries`)
	s1.Exec(`DROP TABLE countries`)
	m.Wait()
	s1.Exec(`INSERT INTO currencies VALUES ('eur')`)
	rig.Until(t, "s2 has the currency", func() bool { return m.rows("s2", "currencies") == "(eur)" })
	m.Must("setup")

	m.Must(moveKey2("start", "--wait")...)
	m.do("switch-writes")
	s2.Exec(`DROP TABLE notes`)
	const problem = "table notes was copied, and can be carried no longer: shard s2 lacks the table"
	m.refused(problem, "reshard", "finish", "--grace", "0s")
	m.await("the move has stopped", func(s rig.MoveStatus) bool { return strings.Contains(s.Problem, problem) })
	require.Equal(t, "(1,2)", m.rows("s1", "notes"))

	s1.Exec(`DROP TABLE notes`)
	m.do("finish")
	require.Equal(t, "(4,4,stays)", m.rows("s1", "things"))
	m.RequireRight()
}

func TestMoveOfASchemaIsAdoptedOnceTheOldOneHasGone(t *testing.T) {
	r := lookupRig(t, "SELECT", `{users: {schemas: "t_*"}}`, "users")
	r.Set("placement", "{ring: {shards: [s1]}}")
	m, s1, s2 := mover{r, t}, r.Shards["s1"], r.Shards["s2"]
	s1.Exec(lookupTenant("t_1", "moves") + lookupTenant("t_2", "stays"))
	s2.Exec(lookupTenant("t_1", "moves") + "DELETE FROM t_1.users")
	app := lookupConnect(t, r, r.Up())

	adopt := []string{"reshard", "adopt", "--key", "t_1", "--to", "s2"}
	s2.Exec(`SELECT shardstream_` + r.Name + `.skip(); INSERT INTO t_1.users VALUES (1, 'moves')`)
	m.refused(`the schema "t_1" is still here`, adopt...)
	s1.Exec(`DROP SCHEMA t_1 CASCADE`)
	m.Must(adopt...)
	m.RequireRight()
	app.requireFound("users", "moves", "s2 t_1 1")
	app.requireFound("users", "stays", "s1 t_2 1")
}
