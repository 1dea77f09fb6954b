package split_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/lists"
)

const awkwardSchema = `
CREATE EXTENSION citext;
CREATE SCHEMA "Odd; schema";
CREATE TYPE mood AS ENUM ('ok', 'it''s; bad');
CREATE TABLE schema_migrations (version text PRIMARY KEY);
CREATE TABLE regions (id smallserial PRIMARY KEY, name citext, loud text GENERATED ALWAYS AS (upper(name)) STORED);
CREATE TABLE countries (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, region smallint REFERENCES regions, note text);
CREATE TABLE merchants (id serial PRIMARY KEY, country int REFERENCES countries, mood mood);
CREATE TABLE "Odd; schema"."a ""b"" $$" (merchant_id int, id bigserial, PRIMARY KEY (merchant_id, id))
	PARTITION BY HASH (merchant_id);
CREATE TABLE "Odd; schema".part PARTITION OF "Odd; schema"."a ""b"" $$" FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE log (id serial PRIMARY KEY, line text DEFAULT E'a;\n\\restrict x\n-- b');
CREATE FUNCTION logged() RETURNS trigger LANGUAGE plpgsql AS $f$ BEGIN
/*
\restrict body
*/ INSERT INTO public.log DEFAULT VALUES; RETURN NEW; END $f$;
CREATE TRIGGER logged AFTER INSERT ON countries FOR EACH ROW EXECUTE FUNCTION logged();
CREATE FUNCTION sign_of(n int) RETURNS int LANGUAGE sql
	BEGIN ATOMIC SELECT 1; SELECT CASE WHEN n < 0 THEN -1 ELSE 1 END; END;
CREATE VIEW happy AS SELECT id FROM merchants WHERE mood = 'ok';
CREATE RULE twice AS ON INSERT TO happy DO INSTEAD (INSERT INTO log DEFAULT VALUES; INSERT INTO log DEFAULT VALUES);
CREATE MATERIALIZED VIEW region_names AS SELECT name FROM regions;
COMMENT ON TABLE merchants IS 'tenants; all of them';
INSERT INTO schema_migrations VALUES ('1'), ('2');
INSERT INTO regions (name) VALUES ('Europe');
INSERT INTO countries (region, note) VALUES (1, E'tab\t, line\n\\.\n, é'), (1, NULL);
INSERT INTO merchants (country) SELECT 1 FROM generate_series(1, 5);
REFRESH MATERIALIZED VIEW region_names;`

const awkwardTables = `{"*.*": {shard_key: merchant_id}, merchants: {shard_key: id},
	regions: {reference: s1}, countries: {reference: s1, exclude: [note]}}`

var varyingLines = regexp.MustCompile(`(?m)^(--|\\(un)?restrict \w{20}| *(START WITH|(NO )?M..VALUE)).*\n`)

// schemaOf dumps all but the sequences' bounds, with the database's owner under a fixed name.
func (w *world) schemaOf(shard *rig.Database) string {
	return strings.ReplaceAll(varyingLines.ReplaceAllString(w.dump(shard.SuperuserURL, "-s"), ""), shard.Role, "owner")
}

func (w *world) requireEmpty(shard string) {
	w.t.Helper()
	require.Empty(w.t, rig.Column[string](w.Shards[shard],
		`SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace`))
}

func TestInitCopiesALiveShardsSchemaWithoutThePipeline(t *testing.T) {
	w := newWorld(t, awkwardSchema, awkwardTables, 1)
	reader, clerk, owner := w.newRole(""), w.newRole(""), w.newRole("")
	s3 := rig.NewDatabase(t, nil)
	logins := strings.Join([]string{w.s1.Role, w.Shards["s2"].Role, s3.Role}, ", ")
	w.s1.AsSuperuser(fmt.Sprintf("GRANT %s, %s TO %s", owner, clerk, logins))
	w.s1.Exec(fmt.Sprintf(`
		GRANT CREATE ON SCHEMA public TO %[3]s; ALTER TABLE log OWNER TO %[3]s; REVOKE DELETE ON log FROM %[3]s;
		GRANT SELECT (id) ON countries TO %[1]s; GRANT SELECT ON merchants TO %[2]s WITH GRANT OPTION;
		SET ROLE %[2]s; GRANT SELECT ON merchants TO %[1]s; RESET ROLE;
		ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO %[1]s;
		ALTER TABLE merchants ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON merchants TO %[1]s, %[2]s USING (id IS DISTINCT FROM country);`, reader, clerk, owner))
	original := w.schemaOf(w.s1)

	output := w.Must(w.initCommand("s2")...)
	require.Equal(t, original, w.schemaOf(w.Shards["s2"]))
	require.Regexp(t, `no shard key.*: log\.`, output)
	for _, table := range []string{"regions", "countries", "schema_migrations", "region_names"} {
		rows := "SELECT t::text FROM " + table + " t ORDER BY 1"
		require.Equal(t, rig.Column[string](w.s1, rows), rig.Column[string](w.Shards["s2"], rows))
	}
	require.Zero(t, rig.Value[int](w.Shards["s2"], `SELECT (SELECT count(*) FROM log) + count(*) FROM merchants`))
	require.Contains(t, w.Must(w.initCommand("s2")...), "Nothing was changed")

	// s1 now gets a publication, replica identities and a fence.
	w.Up()
	w.Must("reshard", "start", "--key", "1", "--to", "s2", "--wait")
	w.switchWrites("switch-writes")
	w.Must("reshard", "finish", "--grace", "0s")
	w.refused("is not empty", w.initCommand("s2")...)
	require.Contains(t, w.dump(w.s1.URL, "-s"), "~shardstream_")

	byHand := rig.NewDatabase(t, nil)
	w.runScript(byHand.URL, w.dump(w.s1.URL, "-s", "--no-owner", "--no-privileges", "--no-comments"))
	w.Set("shards.s3.url", "%q", byHand.URL)
	for _, command := range []string{"check", "setup"} {
		outcome := w.refused("as in a copy that `pg_dump -s` made of a live shard", command)
		require.Contains(t, outcome.Output(), "shardstream shard init s3 --from")
	}
	require.NotContains(t, w.Try("status").Output(), "no rows in result set")
	w.refused("it has a copy of the pipeline's own schema", w.initCommand("s3")...)

	w.Set("shards.s3.url", "%q", s3.URL)
	w.Must(w.initCommand("s3")...)
	require.Equal(t, original, w.schemaOf(s3))

	s4 := rig.NewDatabase(t, nil)
	w.Set("shards.s4.url", "%q", s4.URL)
	w.s1.AsSuperuser(fmt.Sprintf("GRANT %s, %s TO %s", owner, clerk, s4.Role))
	w.s1.Exec("CREATE VIEW owned AS SELECT id FROM merchants WHERE shardstream__app_" + w.Name + ".owns(id)")
	w.Must(w.initCommand("s4")...)
	s4.Exec("TABLE owned")
	w.Must("setup")
	w.Wait()
	for _, command := range []string{"check", "status", "verify"} {
		w.Must(command)
	}
	w.refused(`there is no target "search"; there are none`, "rebuild", "search")
}

func TestShardsNeverGiveOutTheSameValue(t *testing.T) {
	w := newWorld(t, `
		CREATE SEQUENCE free; CREATE SEQUENCE wide; CREATE SEQUENCE down INCREMENT -1;
		CREATE SEQUENCE turns MAXVALUE 9 CYCLE;
		CREATE SEQUENCE blocks INCREMENT 50 CACHE 20; CREATE SEQUENCE digits; CREATE SEQUENCE nearly_full AS smallint;
		CREATE DOMAIN small AS smallint;
		CREATE TABLE t (k serial PRIMARY KEY, a smallserial, b bigserial, c int GENERATED ALWAYS AS IDENTITY,
			d small DEFAULT nextval('wide'), e int DEFAULT nextval('down'), f bigint DEFAULT nextval('blocks'),
			g numeric(6) DEFAULT nextval('digits'), h bigserial UNIQUE);
		CREATE TABLE child (k int PRIMARY KEY, h int REFERENCES t (h));
		INSERT INTO t SELECT FROM generate_series(1, 100); SELECT setval('nearly_full', 32000)`,
		`{"*": {shard_key: k}}`, 3)
	// Two at once must not choose the same ranges.
	third, fourth := w.Spawn(w.initCommand("s3")...), w.Spawn(w.initCommand("s4")...)
	require.Contains(t, w.Must(w.initCommand("s2")...), "public.turns cycles")
	require.Zero(t, third.ExitStatus()+fourth.ExitStatus())

	type bounds struct{ Low, High int64 }
	for _, name := range rig.Column[string](w.s1, `SELECT sequencename::text FROM pg_sequences WHERE NOT cycle`) {
		var taken []bounds
		for shard, db := range w.Shards {
			own := rig.Value[bounds](db, `SELECT json_build_object('low', min_value, 'high', max_value)
				FROM pg_sequences WHERE sequencename = $1`, name)
			for _, other := range taken {
				require.True(t, own.High < other.Low || other.High < own.Low, "%s on %s: %v", name, shard, own)
			}
			taken = append(taken, own)
			least := map[string]int64{"nearly_full": 100, "t_b_seq": 1 << 49, "t_k_seq": 1 << 28}[name]
			require.Greater(t, own.High-own.Low, max(least, 100), "%s on %s", name, shard)
		}
	}
	for _, name := range lists.Keys(w.Shards) {
		w.Shards[name].Exec(`
			WITH added AS (INSERT INTO t DEFAULT VALUES RETURNING k, h) INSERT INTO child SELECT * FROM added;
			SELECT nextval('free')::int, nextval('nearly_full')`)
		require.Less(t, rig.Value[int64](w.Shards[name], `SELECT max(b) FROM t`), int64(1<<53))
		require.Equal(t, 1, rig.Value[int](w.Shards[name], `SELECT max(f) % 50 FROM t`))
	}
	w.s1.Exec(`SELECT setval('t_a_seq', max_value) FROM pg_sequences WHERE sequencename = 't_a_seq'`)
	_, err := w.s1.Pool.Exec(t.Context(), `INSERT INTO t DEFAULT VALUES`)
	require.ErrorContains(t, err, "reached maximum value")
}

func TestInitDoesAllOrNothingAndSaysWhy(t *testing.T) {
	w := newWorld(t, `
		CREATE TABLE a (k serial PRIMARY KEY); CREATE TABLE b (k serial PRIMARY KEY);
		CREATE TABLE shared (id int PRIMARY KEY, k int REFERENCES a); INSERT INTO a DEFAULT VALUES`,
		`{"*": {shard_key: k}, shared: {reference: s1}}`, 1)
	s2, init := w.Shards["s2"], w.initCommand("s2")
	fails := func(text string, args ...string) {
		t.Helper()
		w.refused(text, args...)
		w.requireEmpty("s2")
		require.Equal(t, 1<<31-1, rig.Value[int](w.s1, `SELECT min(max_value) FROM pg_sequences`))
	}
	fake := func(script string) string {
		path := filepath.Join(t.TempDir(), "pg_dump")
		require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700))
		return path
	}
	fails("list it under shards first", w.initCommand("s9")...)
	fails("names the new shard itself", w.initCommand("s1")...)
	fails("give --from", "shard", "init", "s2")
	fails("has no tables to copy", "shard", "init", "s1", "--from", "s2")
	fails("pg_dump cannot be run", w.initCommand("s2", "--pg-dump", filepath.Join(w.Dir, "absent"))...)
	fails("is version 13, too old", w.initCommand("s2", "--pg-dump", fake("echo 'pg_dump (PostgreSQL) 13.4'"))...)

	s2.Exec(`CREATE TYPE left_over AS ENUM ()`)
	fails("is not empty (it has public.left_over)", init...)
	s2.Exec(`DROP TYPE left_over`)

	w.s1.Exec(`INSERT INTO shared VALUES (1, 1)`)
	fails("can only refer to other reference tables", init...)
	w.s1.Exec(`UPDATE shared SET k = NULL`)

	w.s1.Exec(`SELECT setval('b_k_seq', 2147483640)`)
	fails("public.b_k_seq: it has too few values left", init...)
	w.s1.Exec(`SELECT setval('b_k_seq', 1)`)

	w.s1.AsSuperuser(`CREATE SCHEMA tools; CREATE EXTENSION pg_buffercache SCHEMA tools;
		ALTER SCHEMA tools OWNER TO ` + w.s1.Role)
	fails("have a superuser run this statement", init...)
	s2.AsSuperuser(`CREATE SCHEMA tools AUTHORIZATION ` + s2.Role + `; CREATE EXTENSION pg_buffercache SCHEMA tools`)

	// The first sequence is limited by the time that the second turns out to be locked.
	open := stacktest.Connect(t, w.s1.URL)
	_, err := open.Exec(t.Context(), `BEGIN; SELECT nextval('b_k_seq')`)
	require.NoError(t, err)
	waiting := w.Spawn(init...)
	rig.Until(t, "the first sequence is limited", func() bool {
		return rig.Value[int](w.s1, `SELECT min(max_value) FROM pg_sequences`) < 1<<31-1
	})
	w.s1.Exec(`SET LOCAL lock_timeout = '30s'; INSERT INTO b DEFAULT VALUES`)
	waiting.Interrupt()
	require.Equal(t, 1, waiting.ExitStatus())
	require.Contains(t, waiting.Log(), "end the long transaction")
	fails("give --from", "shard", "init", "s2")
	require.NoError(t, open.Close(t.Context()))

	arguments := filepath.Join(w.Dir, "arguments")
	w.Set("shards.s1.url", "%q", w.s1.URL+"&pool_max_conns=4&statement_timeout=0")
	w.Must(w.initCommand("s2", "--pg-dump",
		fake(fmt.Sprintf(`echo "$@" >> '%s'; exec '%s' "$@"`, arguments, w.program("pg_dump"))))...)
	require.Contains(t, readFile(t, arguments), w.s1.Name)
	require.NotContains(t, readFile(t, arguments), w.s1.Password)
}
