package reshard_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

var planTenant2 = []string{"reshard", "plan", "--key", "2", "--to", "s2"}

// Tenants 2 and 4 are on s1, and 1 on s2.
func TestPlanNamesTheRowsThatAMoveWouldBreak(t *testing.T) {
	w := newTables(t, things+`
		CREATE EXTENSION btree_gist; CREATE DOMAIN blob AS oid;
		CREATE TABLE links (tenant int, id int, thing int REFERENCES things, parent int,
			PRIMARY KEY (tenant, id), UNIQUE (id), FOREIGN KEY (parent) REFERENCES links (id));
		CREATE TABLE parts (tenant int, id int, owner int, link int, PRIMARY KEY (tenant, id),
			FOREIGN KEY (owner, link) REFERENCES links) PARTITION BY LIST (id);
		CREATE TABLE parts_rest PARTITION OF parts DEFAULT;
		CREATE TABLE banners (id int PRIMARY KEY, thing int REFERENCES things);
		CREATE TABLE plans (code text PRIMARY KEY);
		CREATE TABLE seats (tenant int, id int, plan text REFERENCES plans, email text, room int, during int4range,
			file blob, files oid[], PRIMARY KEY (tenant, id), UNIQUE (email) DEFERRABLE INITIALLY DEFERRED,
			EXCLUDE USING gist (room WITH =, during WITH &&) WHERE (id > 0) DEFERRABLE,
			EXCLUDE (lower(email) WITH =) DEFERRABLE)`,
		`{things: {shard_key: tenant}, links: {shard_key: tenant}, parts: {shard_key: tenant},
		  seats: {shard_key: tenant}, banners: {reference: s1}, plans: {reference: s1}}`)
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	s1.Exec(`INSERT INTO things VALUES (2, 2), (4, 4); INSERT INTO links VALUES (2, 20, 2), (4, 40, 4);
		INSERT INTO parts VALUES (2, 1, 2, 20); INSERT INTO plans VALUES ('free'), ('pro');
		INSERT INTO seats VALUES (2, 0, 'free', 'bob@', 1, '[1,5)')`)
	s2.Exec(`INSERT INTO plans VALUES ('free'); INSERT INTO seats VALUES (1, 1, NULL, 'ann@', 1, '[1,5)')`)
	w.Must("setup")
	w.Must(planTenant2...)

	const seat9, noSeat9 = "INSERT INTO seats (tenant, id, ", "DELETE FROM seats WHERE id = 9"
	for _, c := range []struct{ do, undo, problem, rows string }{
		{"INSERT INTO links VALUES (4, 9, 2)", "DELETE FROM links WHERE id = 9",
			`table links: its rows of key "4" stay, and refer by links_thing_fkey`, "(tenant, id)=(4, 9)"},
		{"INSERT INTO links VALUES (2, 9, 4)", "DELETE FROM links WHERE id = 9",
			`its moving rows of key "2" refer by links_thing_fkey to rows of things that do not go`, "=(2, 9)"},
		{"INSERT INTO links VALUES (2, 9, NULL, 40)", "DELETE FROM links WHERE id = 9", "links_parent_fkey", "=(2, 9)"},
		{"INSERT INTO parts VALUES (4, 9, 2, 20)", "DELETE FROM parts WHERE id = 9",
			"table parts: its rows", "=(4, 9)"},
		{"INSERT INTO banners VALUES (9, 2)", "DELETE FROM banners", "table banners: its rows stay", "(id)=(9)"},
		{seat9 + "plan) VALUES (2, 9, 'pro')", noSeat9,
			"1 rows of plans, which stay and have no equal on s2", "(2, 9)"},
		{seat9 + "email) VALUES (2, 9, 'ann@')", noSeat9, "conflicts on seats_email_key", "(2, 9)"},
		{seat9 + "email) VALUES (2, 9, 'ANN@')", noSeat9, "conflicts on seats_lower_excl", "(2, 9)"},
		{seat9 + "room, during) VALUES (2, 9, 1, '[4,9)')", noSeat9, "conflicts on seats_room_during_excl", "(2, 9)"},
		{seat9 + "file) VALUES (2, 9, lo_create(0))", noSeat9, `column "file" to large objects`, "(2, 9)"},
		{seat9 + "files) VALUES (2, 9, ARRAY[lo_create(0)])", noSeat9, `column "files" to large objects`, "(2, 9)"},
		{"CREATE TABLE notes (thing int REFERENCES things); INSERT INTO notes VALUES (4), (2)", "DROP TABLE notes",
			"table notes: its rows stay, and refer by notes_thing_fkey", `(ctid)=((0,2))`},
		{"CREATE TABLE notes (n int PRIMARY KEY, tenant text); INSERT INTO notes VALUES (7, '2')", "DROP TABLE notes",
			"table notes: it holds tenants' rows and is not captured", "(n)=(7)"},
		{"CREATE UNIQUE INDEX only_here ON things (tenant, name)", "DROP INDEX only_here",
			"shard s2 has no constraint like only_here", ""},
	} {
		s1.Exec(c.do)
		outcome := w.Try(planTenant2...)
		require.Equal(t, 1, outcome.Status, "%s\n%s", c.do, outcome.Output())
		require.Contains(t, outcome.Stderr, c.problem)
		require.Contains(t, outcome.Stderr, c.rows)
		s1.Exec(c.undo)
	}

	// Tenants that refer to each other can move together.
	s1.Exec(`INSERT INTO links VALUES (4, 9, 2), (2, 8, 4)`)
	w.Must(append(slices.Clone(planTenant2), "--key", "4")...)
	s1.Exec(`DELETE FROM links WHERE id < 10`)

	// --leave excuses a table, but no row that would dangle.
	leaving := append(slices.Clone(planTenant2), "--leave", "notes", "--leave", "colours")
	w.EachShard(`CREATE TABLE notes (tenant int, thing int REFERENCES things); INSERT INTO notes VALUES (2, NULL);
		CREATE TABLE colours (id int PRIMARY KEY); ALTER TABLE things ADD colour int REFERENCES colours`)
	w.Must(leaving...)
	s1.Exec(`UPDATE notes SET thing = 2`)
	w.refused("table notes: its rows stay", leaving...)
	s1.Exec(`DELETE FROM notes; INSERT INTO colours VALUES (1); UPDATE things SET colour = 1`)
	w.refused("1 local rows of colours, which stay and have no equal on s2", leaving...)
	s2.Exec(`INSERT INTO colours VALUES (1)`)
	w.Must(leaving...)
	s1.Exec(`ALTER TABLE things DROP CONSTRAINT things_colour_fkey`)
	w.refused("shard s1 has no constraint like things_colour_fkey", leaving...)
}

func TestPlanSaysWhatASplitWeakensAndBlamesNoUnrelatedTable(t *testing.T) {
	const moving = "00000000-0000-0000-0000-000000000002"
	w := newWorld(t, rig.Options{
		Schema: `CREATE TABLE companies (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
			CREATE TABLE teams (id serial PRIMARY KEY);
			CREATE TABLE users (company uuid, n int, email text UNIQUE, handle text UNIQUE, phone text,
				during int4range, PRIMARY KEY (company, n), UNIQUE (company, phone),
				EXCLUDE USING gist (during WITH &&));
			CREATE UNIQUE INDEX users_phone ON users (lower(phone)) WHERE n > 0;
			CREATE TABLE jobs (id serial PRIMARY KEY, owner uuid); INSERT INTO jobs VALUES (1, gen_random_uuid());
			CREATE TABLE schema_migrations (version text PRIMARY KEY)`,
		Tables:  `{companies: {shard_key: id}, teams: {shard_key: id}, users: {shard_key: company}}`,
		Indexes: `{handles: {table: users, columns: [handle], unique: true}}`,
	})
	w.Set("placement", "{ring: {shards: [s1]}}")
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	s1.Exec(`INSERT INTO companies VALUES ('` + moving + `'); INSERT INTO schema_migrations VALUES ('1'), ('2')`)
	w.Must("setup")
	plan := []string{"reshard", "plan", "--key", moving, "--to", "s2"}
	outcome := w.Try(plan...)
	require.Zero(t, outcome.Status, outcome.Output())
	for _, warning := range []string{
		"users_email_key makes (email) unique only within each shard", "global index with unique: true",
		"users_phone makes (lower(phone)) unique", "constraint users_during_excl lacks the shard key",
		`table teams: a shard draws its shard key "id" itself, so a sign-up gets NOT_OWNER`, "teams_id_seq",
		"with SELECT gen_random_uuid()", "so they stay: jobs\n",
	} {
		require.Contains(t, outcome.Stderr, warning)
	}
	require.NotContains(t, outcome.Stderr, "handle")
	require.NotContains(t, outcome.Stderr, "users_company_phone_key")

	for _, c := range []struct {
		shard             *rig.Database
		do, undo, problem string
	}{
		{s1, "UPDATE jobs SET owner = '" + moving + "'", "DELETE FROM jobs", `in column "owner" would stay behind`},
		{s1, "ALTER TABLE jobs ADD company_id text", "ALTER TABLE jobs DROP company_id", "--leave jobs"},
		{s2, "ALTER SEQUENCE teams_id_seq CACHE 20", "ALTER SEQUENCE teams_id_seq CACHE 1", "teams_id_seq CACHE 1"},
		{s1, "CREATE SEQUENCE loose; SELECT nextval('loose')", "DROP SEQUENCE loose", "shard s2 lacks sequence"},
		{s2, "INSERT INTO schema_migrations VALUES ('1')", "INSERT INTO schema_migrations VALUES ('2')",
			`lists migration "2" on s1 and not on s2`},
	} {
		c.shard.Exec(c.do)
		w.refused(c.problem, plan...)
		c.shard.Exec(c.undo)
	}
	// Cached values do no harm in a range of the shard's own.
	s2.Exec("ALTER SEQUENCE teams_id_seq START 1000000000 RESTART CACHE 20")
	w.Must(plan...)
}

func TestWhatArisesAfterTheStartBlocksTheSwitchAndTheFinish(t *testing.T) {
	w := newTables(t, `
		CREATE SEQUENCE by_function; CREATE SEQUENCE by_trigger; CREATE SEQUENCE by_domain; CREATE SEQUENCE by_hand;
		CREATE FUNCTION draw() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('by_' || 'function'); END $$;
		CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN NEW.b = nextval('by_trigger'); RETURN NEW; END $$;
		CREATE DOMAIN number AS bigint DEFAULT nextval('by_domain');
		CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text UNIQUE DEFERRABLE,
			parent int REFERENCES things, a bigint DEFAULT draw(), b bigint, c number, d bigint);
		CREATE TRIGGER fill BEFORE INSERT ON things FOR EACH ROW EXECUTE FUNCTION fill()`, captured)
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	s1.Exec(`ALTER SEQUENCE by_hand START 2 RESTART;
		INSERT INTO things (id, tenant, d) SELECT n, 2, nextval('by_hand') FROM generate_series(1, 5) n`)
	running := w.up()
	w.Must(moveTenant2...)
	switchNow := []string{"reshard", "switch-writes", "--timeout", "0s"}

	s1.Exec(`CREATE TABLE notes (id int PRIMARY KEY, tenant int); INSERT INTO notes VALUES (7001, 2)`)
	w.refused("table notes: it holds tenants' rows", switchNow...)
	s1.Exec(`DROP TABLE notes`)
	s2.Exec(`INSERT INTO things VALUES (11, 1, 'taken')`)
	s1.Exec(`UPDATE things SET name = 'taken' WHERE id = 1`)
	w.refused("conflicts on things_name_key", switchNow...)
	s1.Exec(`UPDATE things SET name = NULL`)
	w.do("switch-writes")
	require.Equal(t, "6 6 6 7", rig.Value[string](s2, `INSERT INTO things (id, tenant, d)
		VALUES (6, 2, nextval('by_hand')) RETURNING concat_ws(' ', a, b, c, d)`))

	finish := []string{"reshard", "finish", "--grace", "0s"}
	s1.Exec(`CREATE TABLE notes (id int PRIMARY KEY, tenant int); INSERT INTO notes VALUES (7001, 2)`)
	w.refused("(id)=(7001)", finish...)
	finish = append(finish, "--leave", "notes")
	s1.Exec(`INSERT INTO things VALUES (40, 4, NULL, 1)`)
	w.refused(`its rows of key "4" stay`, finish...)
	s1.Exec(`UPDATE things SET parent = NULL WHERE id = 40`)
	// This is what a row looks like that came to refer to another tenant's just before its cutover.
	s2.Exec(`SET LOCAL session_replication_role = replica; UPDATE things SET parent = 40 WHERE id = 2`)
	w.refused("rows of things that are not there (for example (id)=(2))", finish...)
	s2.Exec(`UPDATE things SET parent = NULL WHERE id = 2`)
	w.Must(finish...)
	require.Len(t, w.dump("s1", "things"), 1)
	require.Contains(t, running.Log(), "table notes")
	require.NotContains(t, running.Log(), "(id)=")
}
