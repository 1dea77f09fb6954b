package shapes_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// initClinics is sharded by clinic_id, though more of its tables refer to drugs.
const initClinics = `
	CREATE TABLE drugs (drug_id int PRIMARY KEY, name text);
	CREATE TABLE doses (drug_id int REFERENCES drugs, mg int, PRIMARY KEY (drug_id, mg));
	CREATE TABLE warnings (id int PRIMARY KEY, drug_id int REFERENCES drugs);
	CREATE TABLE prices (id int PRIMARY KEY, drug_id int REFERENCES drugs, cents int);
	CREATE TABLE clinics (id int PRIMARY KEY, name text);
	CREATE TABLE patients (
		id int PRIMARY KEY, clinic_id int NOT NULL REFERENCES clinics, email text, password_hash text);
	CREATE TABLE rooms (id int NOT NULL UNIQUE, clinic_id int REFERENCES clinics);
	CREATE TABLE visits (id int PRIMARY KEY, patient_id int REFERENCES patients, note text);
	CREATE TABLE api_keys (id int PRIMARY KEY, clinic_id int REFERENCES clinics, label text, value text);
	CREATE TABLE audit (line text);
	INSERT INTO drugs SELECT g, 'drug ' || g FROM generate_series(1, 200) g;
	INSERT INTO doses SELECT drug_id, 5 FROM drugs;
	INSERT INTO warnings SELECT drug_id, drug_id FROM drugs;
	INSERT INTO prices SELECT drug_id, drug_id, 100 FROM drugs;`

// initClinicRows gives a shard one clinic. All other ids are the same on every shard.
func initClinicRows(clinic int) string {
	return fmt.Sprintf(`
		INSERT INTO clinics VALUES (%[1]d, 'clinic');
		INSERT INTO patients SELECT g, %[1]d, g || '@%[1]d.example', 'hunter2' FROM generate_series(1, 20) g;
		INSERT INTO rooms VALUES (1, %[1]d), (2, NULL);
		INSERT INTO visits SELECT id, id, 'seen' FROM patients;
		INSERT INTO api_keys VALUES (1, %[1]d, 'ci', 'hunter2');
		UPDATE prices SET cents = %[1]d WHERE id = 200;`, clinic)
}

// initTenants defines add_tenant, which creates a tenant's schema with one user.
const initTenants = `
	CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO plans VALUES (1);
	CREATE FUNCTION add_tenant(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('
		CREATE SCHEMA %1$I;
		CREATE TABLE %1$I.u (id int PRIMARY KEY, email text, password text); INSERT INTO %1$I.u VALUES (1, %1$L);
		CREATE TABLE %1$I.notes (id int PRIMARY KEY)', name); END $$;`

func initRig(t *testing.T, schema, onS1, onS2 string) *rig.Rig {
	r := rig.New(t, rig.Options{Schema: schema, Stores: 1})
	r.Shards["s1"].Exec(onS1)
	r.Shards["s2"].Exec(onS2)
	return r
}

// initFile makes what init prints the rig's file, with the URLs that it would read from the environment.
// The rig fails a command that prints a password.
func initFile(r *rig.Rig, flags ...string) rig.Outcome {
	r.T.Helper()
	s1, s2, store := r.Shards["s1"].URL, r.Shards["s2"].URL, r.Stores["g1"].URL
	args := []string{"init", "--name", r.Name, "--brokers", r.Kafka.Addrs()[0], "--store", store, s1, s2}
	outcome := r.Try(append(args, flags...)...)
	require.Zero(r.T, outcome.Status, outcome.Stderr)
	file := strings.NewReplacer("${S1_URL}", s1, "${S2_URL}", s2, "${G1_URL}", store).Replace(outcome.Stdout)
	require.NoError(r.T, os.WriteFile(r.ConfigPath(), []byte(file), 0o600))
	return outcome
}

func initRequireTables(t *testing.T, expected, file string) {
	t.Helper()
	var want, got struct{ Tables map[string]any }
	require.NoError(t, yaml.Unmarshal([]byte("tables: {"+strings.Join(strings.Fields(expected), " ")+"}"), &want))
	require.NoError(t, yaml.Unmarshal([]byte(file), &got))
	require.Equal(t, want, got, file)
}

func TestInitWritesAFileThatRunsUntouched(t *testing.T) {
	t.Parallel()
	r := initRig(t, initClinics, initClinicRows(1), initClinicRows(2))
	r.Search, r.ClickHouse = stacktest.Search(t), stacktest.ClickHouse(t)
	targets := []string{"--search", r.Search.URL(), "--analytics", r.ClickHouse.URL()}
	printed := initFile(r, targets...)
	// prices differs in its last row. visits is equal, but only by chance: its rows are those of patients.
	initRequireTables(t, `"*": {shard_key: clinic_id}, clinics: {shard_key: id},
		patients: {shard_key: clinic_id, exclude: [password_hash]}, api_keys: {shard_key: clinic_id, only: [label]},
		drugs: {reference: s1}, doses: {reference: s1}, warnings: {reference: s1}`, printed.Stdout)
	require.Contains(t, printed.Stderr, "clinic_id: in 4 of 10 tables")
	require.Contains(t, printed.Stderr, "drug_id: in 4 of 10 tables")
	require.Contains(t, printed.Stderr, "secrets: api_keys.value, patients.password_hash")

	_, advice, found := strings.Cut(printed.Stdout, "# audit is left out")
	require.True(t, found, printed.Stdout)
	r.EachShard(advice[strings.Index(advice, "ALTER TABLE"):strings.Index(advice, "\n")])
	r.Must("setup")
	process := r.Start("--listen", "127.0.0.1:0")
	r.Wait()
	r.EachShard(`INSERT INTO audit (line) VALUES ('mended')`)
	r.Shards["s1"].Exec(`DELETE FROM visits WHERE id <= 5; UPDATE rooms SET clinic_id = 1`)
	r.RequireRight()
	for table, rows := range map[string]int{"visits": 35, "prices": 400, "drugs": 200, "rooms": 4, "audit": 2} {
		require.Len(t, r.Analytics("SELECT * FROM "+r.View(table)), rows, table)
	}
	require.NotContains(t, fmt.Sprint(r.Analytics("SELECT * FROM "+r.View("patients"))), "hunter2")
	require.Equal(t, "s2", process.Lookup("patients_by_email", "7@2.example").Matches[0].Shard)

	again := initFile(r, targets...)
	require.Contains(t, again.Stdout, "patients: {shard_key: clinic_id, exclude: [password_hash]}")
}

func TestInitReadsASchema(t *testing.T) {
	t.Parallel()
	const bank = `
		CREATE TABLE bank_windows (wid int PRIMARY KEY);
		CREATE TABLE bank_clerks (cid int PRIMARY KEY, wid int);
		CREATE TABLE bank_loans (lid int PRIMARY KEY, wid int);
		CREATE TABLE bank_history (cid int, wid int, lid int);`
	loans := func(window, first, last int) string {
		return fmt.Sprintf(`INSERT INTO bank_windows VALUES (%[1]d); INSERT INTO bank_clerks VALUES (%[2]d, %[1]d);
			INSERT INTO bank_loans SELECT g, %[1]d FROM generate_series(%[2]d, %[3]d) g;`, window, first, last)
	}
	cases := []struct {
		name, schema, onS1, onS2 string
		flags                    []string
		tables, index, says      string
	}{{
		name: "no foreign keys", schema: bank, onS1: loans(1, 1, 9), onS2: loans(2, 1, 9),
		tables: `"*": {shard_key: wid}`, index: "bank_clerks_by_cid", says: "wid: in 4 of 4 tables",
	}, {
		name: "a given shard key", schema: bank, onS1: loans(1, 1, 9), onS2: loans(2, 11, 19),
		flags:  []string{"--shard-key", "cid"},
		tables: `"*": {shard_key: cid}`, index: "bank_loans_by_lid",
	}, {
		name: "each shard numbers its own tenants", schema: bank, onS1: loans(1, 1, 9), onS2: loans(1, 1, 8),
		tables: `"*": {local: true}`, index: "bank_clerks_by_cid", says: "would replace each other",
	}, {
		name: "a collision in the middle of a large table", schema: bank,
		onS1: loans(1, 1, 9000), onS2: loans(2, 1, 9) + `INSERT INTO bank_loans VALUES (4500, 1)`,
		tables: `"*": {shard_key: wid}, bank_loans: {local: true}`, index: "bank_clerks_by_cid", says: "the same key",
	}, {
		name: "a tenant on two shards whose ids overlap", schema: bank,
		onS1: loans(1, 1, 9), onS2: loans(2, 1, 9) + `INSERT INTO bank_loans VALUES (10, 1)`,
		tables: `"*": {shard_key: wid}, bank_loans: {local: true}`, index: "bank_clerks_by_cid", says: "come to hold",
	}, {
		name: "copies of one database", schema: initClinics + initClinicRows(1),
		tables: `"*": {local: true}, patients: {local: true, exclude: [password_hash]},
			api_keys: {local: true, only: [clinic_id, label]}`,
		index: "patients_by_email", says: "copies of one database",
	}, {
		name: "awkward tables",
		schema: `CREATE TABLE "Team" (id int PRIMARY KEY);
			CREATE TABLE "a*b" (id int PRIMARY KEY, "teamId" int REFERENCES "Team", "apiKey" text);
			CREATE TABLE logins (a_token text NOT NULL UNIQUE, n int NOT NULL UNIQUE, "teamId" int);
			CREATE TABLE sessions (id text PRIMARY KEY, payload text, agent text);
			CREATE TABLE resets ("teamId" int, token text);
			CREATE SCHEMA billing; CREATE TABLE billing.bills (id int PRIMARY KEY, "teamId" int);`,
		onS2: `CREATE TABLE late (id int PRIMARY KEY, "teamId" int, email text)`,
		tables: `"*": {shard_key: teamId}, "billing.*": {shard_key: teamId}, Team: {shard_key: id},
			resets: {skip: true}, sessions: {local: true, exclude: [payload]},
			'"a*b"': {shard_key: teamId, exclude: [apiKey]}, logins: {shard_key: teamId, exclude: [a_token]}`,
		index: "late_by_email", says: "its key is published, though it looks like a secret (id)",
	}, {
		name: "one schema a tenant", schema: initTenants,
		onS1: `SELECT add_tenant('tenant_a'), add_tenant('tenant_b')`,
		onS2: `SELECT add_tenant('tenant_c'); ALTER TABLE tenant_c.u DROP CONSTRAINT u_pkey`,
		tables: `"*": {schemas: "tenant_*"}, u: {schemas: "tenant_*", exclude: [password]},
			tenant_c.u: {skip: true}, plans: {reference: s1}`,
		index: "u_by_email", says: "Each tenant has a schema",
	}, {
		name:   "tenants' schemas with no prefix",
		schema: initTenants + `CREATE SCHEMA jobs; CREATE TABLE jobs.q (id int PRIMARY KEY)`,
		onS1:   `SELECT add_tenant('acme'), add_tenant('acorn')`, onS2: `SELECT add_tenant('birch')`,
		tables: `"*": {schemas: "*"}, "jobs.*": {local: true}, u: {schemas: "*", exclude: [password]},
			plans: {reference: s1}`,
		index: "u_by_email",
	}, {
		name:   "the same tenants' schemas on each shard",
		schema: initTenants + `SELECT add_tenant('t1'), add_tenant('t2')`,
		tables: `"*": {local: true}, "t*.*": {local: true}, "t*.u": {local: true, exclude: [password]}`,
		index:  "plans_by_id", says: "the same key",
	}, {
		name: "tenants' tables that public has too",
		schema: initTenants + `CREATE TABLE u (id int PRIMARY KEY, email text, secret text);
			CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)`,
		onS1: `SELECT add_tenant('t1'); INSERT INTO u VALUES (1)`, onS2: `SELECT add_tenant('t2')`,
		tables: `"*": {schemas: "t*"}, u: {schemas: "t*", exclude: [password]},
			notes: {reference: s1}, plans: {reference: s1}`,
		index: "u_by_email", says: "The rows of public.u are not captured",
	}, {
		name:   "a schema that is only named like a tenant's",
		schema: bank + `CREATE SCHEMA project_tools; CREATE TABLE project_tools.jobs (id int PRIMARY KEY)`,
		tables: `"*": {shard_key: wid}, "project_tools.*": {shard_key: wid}`, index: "bank_clerks_by_cid",
	}}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			r := initRig(t, c.schema, c.onS1, c.onS2)
			printed := initFile(r, c.flags...)
			initRequireTables(t, c.tables, printed.Stdout)
			require.Contains(t, printed.Stdout, c.says)
			require.Equal(t, []string{c.index}, r.Config().IndexNames())
			r.Must("check")
		})
	}
}

func TestInitRefusesBadOptions(t *testing.T) {
	t.Parallel()
	r := initRig(t, `CREATE TABLE log (team_id int, line text)`, "", "")
	url := r.Shards["s1"].URL
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{url}, 1, `ALTER TABLE "public"."log" ADD COLUMN`},
		{[]string{url, "--shard-key", "nope"}, 2, `no table has the column "nope"`},
		{[]string{url, "--search", "ftp://127.0.0.1"}, 2, "search.url"},
		{[]string{url, url}, 2, "the same database"},
		{[]string{r.Stores["g1"].URL}, 1, "no tables"},
	} {
		outcome := r.Try(append([]string{"init"}, c.args...)...)
		require.Equal(t, c.status, outcome.Status, outcome.Stderr)
		require.Contains(t, outcome.Stderr, c.says)
		require.Empty(t, outcome.Stdout)
	}
}
