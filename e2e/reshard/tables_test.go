package reshard_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// newTables has tenant 2 on s1 and tenant 1 on s2, and an index on things.name.
func newTables(t *testing.T, schema, tables string) *world {
	t.Helper()
	w := newWorld(t, rig.Options{
		Schema: schema, Tables: tables, Indexes: "{by_name: {table: things, columns: [name]}}",
	})
	w.Set("placement", "{modulo: {shards: [s1, s2]}}")
	return w
}

const (
	things   = `CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text);`
	captured = "{things: {shard_key: tenant}}"
)

var moveTenant2 = []string{"reshard", "start", "--key", "2", "--to", "s2", "--wait"}

func (w *world) dump(shard, table string) []string {
	w.t.Helper()
	return rig.Column[string](w.Shards[shard], `SELECT t::text FROM `+table+` t ORDER BY t::text COLLATE "C"`)
}

func TestAnotherTenantsRowUnderTheSamePrimaryKeyStopsTheMove(t *testing.T) {
	w := newTables(t, things, captured)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (7, 2, 'moving')`)
	w.Shards["s2"].Exec(`INSERT INTO things VALUES (7, 1, 'resident')`)
	w.up()

	w.refused("conflicts on things_pkey", moveTenant2...)
	w.refused("gave up", "reshard", "switch-writes", "--timeout", "0s")
	require.Equal(t, []string{"(7,1,resident)"}, w.dump("s2", "things"))

	w.Shards["s2"].Exec(`UPDATE things SET id = 8`)
	w.do("switch-writes")
	require.Equal(t, []string{"(7,2,moving)", "(8,1,resident)"}, w.dump("s2", "things"))
}

func TestForeignKeysTriggersIdentitiesGeneratedColumnsAndPartitionsMove(t *testing.T) {
	w := newTables(t, `
		CREATE TABLE things (
			tenant int, id bigint GENERATED ALWAYS AS IDENTITY, name text, touched int NOT NULL DEFAULT 0,
			loud text GENERATED ALWAYS AS (upper(name)) STORED, PRIMARY KEY (tenant, id), UNIQUE (tenant, name));
		CREATE TABLE "A log" ("Tenant's" int, n serial, thing bigint, PRIMARY KEY ("Tenant's", n),
			FOREIGN KEY ("Tenant's", thing) REFERENCES things ON DELETE CASCADE) PARTITION BY RANGE (n);
		CREATE TABLE early PARTITION OF "A log" FOR VALUES FROM (MINVALUE) TO (10);
		CREATE TABLE late PARTITION OF "A log" DEFAULT;
		CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN NEW.touched = NEW.touched + 1; RETURN NEW; END';
		CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON things FOR EACH ROW EXECUTE FUNCTION touch();
		CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO public."A log" VALUES (NEW.tenant, DEFAULT, NEW.id); RETURN NULL; END';
		CREATE TRIGGER log AFTER INSERT ON things FOR EACH ROW EXECUTE FUNCTION log()`,
		`{things: {shard_key: tenant}, "A log": {shard_key: "Tenant's"}}`)
	// The shards take turns at ids, and s1 is far ahead.
	w.Shards["s1"].Exec(`ALTER TABLE things ALTER id SET INCREMENT 2 RESTART 100001`)
	w.Shards["s2"].Exec(`ALTER TABLE things ALTER id SET INCREMENT 2 RESTART 2`)
	w.Shards["s1"].Exec(`INSERT INTO things (tenant, name) SELECT 2, 'n' || n FROM generate_series(1, 20) n`)
	w.up()
	w.Must(moveTenant2...)
	w.Shards["s1"].Exec(`DELETE FROM things WHERE name = 'n3';
		UPDATE things SET name = 'swap' WHERE name = 'n1'; UPDATE things SET name = 'n1' WHERE name = 'n2';
		UPDATE things SET name = 'n2' WHERE name = 'swap'`)
	w.do("switch-writes")
	require.Equal(t, w.dump("s1", "things"), w.dump("s2", "things"))
	require.Equal(t, w.dump("s1", `"A log"`), w.dump("s2", `"A log"`))

	require.Equal(t, 100040,
		rig.Value[int](w.Shards["s2"], `INSERT INTO things (tenant, name) VALUES (2, 'new') RETURNING id`))
	_, err := w.connect("s1").Exec(t.Context(), `UPDATE late SET thing = NULL`)
	w.requireNotOwner(err, "s2")
	w.do("finish")
	require.Empty(t, w.dump("s1", `"A log"`))
	require.Len(t, w.dump("s2", `"A log"`), 20)
	w.RequireRight()

	w.Must("teardown", "--yes", "--drop-fence")
	w.Shards["s1"].Exec(`INSERT INTO things (tenant, name) VALUES (2, 'unfenced')`)
	require.Equal(t, []string{"shardstream__app_" + w.Name},
		rig.Column[string](w.Shards["s2"], `SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'shardstream%'`))
}

func TestValuesArriveExactlyByCopyAndByStream(t *testing.T) {
	values := [][2]string{
		{"float8", "NaN"}, {"float8", "-0"}, {"float8", "0.1234567890123456789"}, {"float4", "-Infinity"},
		{"bigint", "9007199254740993"},
		{"numeric", "1e-100"}, {"numeric", "NaN"}, {"numeric(6,3)", "1.5"}, {"money", "-1234567.89"},
		{"date", "0044-03-15 BC"}, {"date", "infinity"}, {"timestamp", "12345-06-07 08:09:10.123456"},
		{"timestamptz", "9999-12-31 23:59:59.999999+00"},
		{"timetz", "01:02:03+05:45"}, {"interval", "-1 year 2 days -00:00:00.000001"},
		{"tstzrange", "[2020-01-01,infinity)"},
		{"int[]", "[-1:0][3:4]={{1,NULL},{3,4}}"}, {"text[]", `{"a,b",NULL,"NULL","\\"}`},
		{"timestamptz[]", "{2020-01-01}"}, {"bool[]", "{t,f}"},
		{"mood", "so so"}, {"mood[]", "{sad}"}, {"positive", "7"}, {"pair", `(1,"a b")`}, {"bytea", `\x00ff5c`},
		{"citext", "MiXed"},
		{"char(5)", "ab"}, {"bit(3)", "101"}, {"varbit", "10"}, {"inet", "10.0.0.1"}, {"bool", "f"}, {"text", ""},
		{"text", "null"},
		{"text", "ż\n\"\\\t😀"}, {"json", `{"b": 1,  "b": 2}`}, {"jsonb", "null"}, {"point", "(1.5,2)"},
	}
	var columns, literals string
	for i, value := range values {
		columns, literals = columns+fmt.Sprintf(", c%d %s", i, value[0]), literals+fmt.Sprintf(", '%s'", value[1])
	}
	w := newTables(t, `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'so so');
		CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE TYPE pair AS (a int, b text);
		CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text`+columns+`, large text)`, captured)
	insert := func(id int) {
		w.Shards["s1"].Exec(fmt.Sprintf(`INSERT INTO things VALUES (%d, 2, 'a' %s, (SELECT string_agg(md5(n::text), '')
			FROM generate_series(1, 1000) n));
			INSERT INTO things (id, tenant) VALUES (-%[1]d, 2)`, id, literals))
	}
	insert(1)
	w.up()
	w.Must(moveTenant2...)
	insert(2)
	insert(3)
	w.Shards["s1"].Exec(`UPDATE things SET name = 'beside an unchanged external value' WHERE id = 3`)
	w.do("switch-writes")
	require.Len(t, w.dump("s2", "things"), 6)
	require.Equal(t, w.dump("s1", "things"), w.dump("s2", "things"))
}

func TestACopyThatDiffersIsNotVerifiedAndIsMadeAgainOnResume(t *testing.T) {
	w := newTables(t, things, captured)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (1, 2, 'kept'), (2, 2, 'spoilt')`)
	w.Shards["s2"].Exec(
		`CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.name = NULL; RETURN NEW; END';
		CREATE TRIGGER spoil BEFORE INSERT ON things FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION spoil();
		ALTER TABLE things ENABLE ALWAYS TRIGGER spoil`)
	w.up()
	w.refused("1 rows of things on s2 differ", moveTenant2...)
	w.awaitStatus("it is paused", func(s rig.MoveStatus) bool { return s.Paused })

	w.Shards["s2"].Exec(`DROP TRIGGER spoil ON things`)
	w.Must("reshard", "resume")
	w.awaitReady()
	require.Equal(t, w.dump("s1", "things"), w.dump("s2", "things"))
}

func TestPlanNamesWhatBlocksAMove(t *testing.T) {
	w := newTables(t, things, captured)
	w.AddShard(nil).Exec(things)
	w.Must("setup")
	plan := func(to string, more ...string) []string {
		return append([]string{"reshard", "plan", "--key", "2", "--to", to}, more...)
	}
	w.refused("GRANT SET ON PARAMETER session_replication_role", plan("s3")...)
	w.refused("already where", plan("s1")...)
	for _, mistake := range [][]string{
		plan("s9"), plan("s2", "--key", "two"), plan("s2", "--placement", "x"), {"reshard", "plan"},
	} {
		require.Equal(t, 2, w.Try(mistake...).Status, mistake)
	}
	w.refused("no move is open", "reshard", "switch-writes")

	for _, c := range []struct{ shard, do, undo, problem string }{
		{
			"s1", "CREATE TABLE notes (thing int REFERENCES things)", "DROP TABLE notes",
			"table notes: it holds tenants' rows and is not captured",
		},
		{
			"s2", "ALTER TABLE things ALTER name TYPE varchar(3)", "ALTER TABLE things ALTER name TYPE text",
			`differs between s1 and s2 in column "name"`,
		},
		{"s2", "INSERT INTO things VALUES (1, 4)", "DELETE FROM things", `the placement puts elsewhere, such as "4"`},
	} {
		w.Shards[c.shard].Exec(c.do)
		w.refused(c.problem, plan("s2")...)
		w.refused(c.problem, moveTenant2...)
		w.Shards[c.shard].Exec(c.undo)
	}
	w.EachShard("ALTER TABLE things ADD n bigserial UNIQUE, ADD per_tenant serial, ADD UNIQUE (tenant, per_tenant)")
	w.refused(`column "n" is unique without the shard key, and s1 and s2 draw the same values`, plan("s2")...)
	w.Shards["s1"].Exec("ALTER SEQUENCE things_n_seq INCREMENT BY 2")
	w.Shards["s2"].Exec("ALTER SEQUENCE things_n_seq INCREMENT BY 2 RESTART 2")
	w.Must(plan("s2")...)

	w.Shards["s1"].Exec("CREATE TABLE notes (tenant int)")
	w.refused("--leave notes", plan("s2")...)
	w.Must(plan("s2", "--leave", "notes")...)
	w.EachShard("ALTER TABLE things ADD secret text")
	w.Set("tables.things", "{shard_key: tenant, exclude: [secret]}")
	w.refused(`column "secret" is excluded`, plan("s2", "--leave", "notes")...)
	w.up()
	w.EachShard("ALTER TABLE things RENAME secret TO hidden")
	w.refused(`column "hidden" is excluded`, plan("s2", "--leave", "notes")...)
}

func TestATableAddedAfterTheCutoverKeepsTheRowsThatWereNeverCopied(t *testing.T) {
	w := newTables(t, things+`CREATE TABLE notes (id int PRIMARY KEY, tenant int NOT NULL)`, captured)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (1, 2, 'moved'); INSERT INTO notes VALUES (1, 2)`)
	running := w.up()
	w.Must("reshard", "start", "--key", "2", "--to", "s2", "--leave", "notes", "--wait")
	w.do("switch-writes")
	running.Stop()
	w.Set("tables.notes", "{shard_key: tenant}")
	w.Must("setup")
	w.Start()

	const problem = "table notes was added during the move"
	w.refused(problem, moveCommand("finish")...)
	w.awaitProblem(problem)
	require.Equal(t, []string{"(1,2)"}, w.dump("s1", "notes"))

	w.Shards["s2"].Exec(`INSERT INTO notes VALUES (1, 2)`)
	w.Shards["s1"].Exec(`SELECT ` + w.own("skip") + `(); DELETE FROM notes`)
	w.do("finish")
	require.Empty(t, w.dump("s1", "things"))
	require.Equal(t, []string{"(1,2)"}, w.dump("s2", "notes"))
}

func TestAPartitionThatLeavesEitherShardHasTheCopyMadeAgain(t *testing.T) {
	w := newTables(t, `CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text) PARTITION BY RANGE (id);
		CREATE TABLE early PARTITION OF things FOR VALUES FROM (0) TO (10);
		CREATE TABLE middle PARTITION OF things FOR VALUES FROM (10) TO (20);
		CREATE TABLE late PARTITION OF things DEFAULT`, captured)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (1, 2, 'expired'), (11, 2, 'kept')`)
	w.up()
	w.Must(moveTenant2...)

	epoch := w.MoveStatus().Epoch
	w.Shards["s1"].Exec(`DROP TABLE early`)
	w.awaitStatus("the copy is made again", func(s rig.MoveStatus) bool { return s.Epoch > epoch })
	rig.Until(t, "the copy lacks the dropped row", func() bool {
		return fmt.Sprint(w.dump("s2", "things")) == "[(11,2,kept)]"
	})
	w.awaitReady()

	w.Shards["s2"].Exec(`ALTER TABLE things DETACH PARTITION middle`)
	w.do("switch-writes")
	require.Equal(t, []string{"(11,2,kept)"}, w.dump("s2", "things"))
}

func TestAReferenceTableIsKeptEqualOnEveryShard(t *testing.T) {
	w := newTables(t, things+`CREATE TABLE countries (code text PRIMARY KEY, name text UNIQUE, tax int,
		id int GENERATED ALWAYS AS IDENTITY)`,
		"{things: {shard_key: tenant}, countries: {reference: s1, replicate: true}}")
	w.Shards["s1"].Exec(`INSERT INTO countries VALUES ('de', 'Germany'), ('vn', 'Vietnam')`)
	w.Shards["s2"].Exec(`INSERT INTO countries VALUES ('xx', 'only here'), ('de', 'outdated')`)
	w.up()
	replicate := func(change string) {
		w.Shards["s1"].Exec(change)
		rig.Until(t, "s2 has "+change, func() bool {
			return fmt.Sprint(w.dump("s1", "countries")) == fmt.Sprint(w.dump("s2", "countries"))
		})
	}
	replicate(`SELECT`)

	// This is the lock that a foreign key's check holds.
	referring := w.connect("s2")
	w.exec(referring, `BEGIN; SELECT FROM countries FOR KEY SHARE`)
	replicate(`UPDATE countries SET tax = 19`)
	w.exec(referring, `COMMIT`)

	for _, change := range []string{
		`UPDATE countries SET name = NULL;
			UPDATE countries SET name = CASE code WHEN 'de' THEN 'Vietnam' ELSE 'Germany' END`,
		`UPDATE countries SET code = 'vnm' WHERE code = 'vn'; INSERT INTO countries VALUES ('us', 'United States')`,
		`INSERT INTO countries VALUES ('fr', 'France'); TRUNCATE countries;
			INSERT INTO countries VALUES ('d', 'Germany')`,
	} {
		replicate(change)
	}
	require.Equal(t, []string{"(d,Germany,,5)"}, w.dump("s2", "countries"))
}
