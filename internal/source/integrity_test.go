package source_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

func TestMain(m *testing.M) { os.Exit(stacktest.Run(m)) }

// captured is a shard as setup and capture leave it, with a partitioned table t.
type captured struct {
	*source.Shard
	t   *testing.T
	db  stacktest.DB
	cfg *config.Config
}

func newCaptured(t *testing.T) *captured {
	db := stacktest.Database(t, stacktest.Postgres(t))
	cfg := &config.Config{
		Name: stacktest.Name("p"), Shards: map[string]config.Shard{"a": {URL: db.URL}},
		Tables: map[string]config.Table{"t": {Schema: "public", Relation: "t", ShardKey: "k"}},
	}
	shard, err := source.Open(cfg, "a")
	require.NoError(t, err)
	t.Cleanup(shard.Close)
	c := &captured{shard, t, db, cfg}
	pending, err := shard.Schema.Pending(t.Context(), shard)
	require.NoError(t, err)
	c.exec(c.inspect().RepairSQL(pending + shard.RegisterSQL())...)
	c.exec(`UPDATE {schema}.state SET era = 1; CREATE SCHEMA parts;
		CREATE TABLE public.t (k int PRIMARY KEY, v text) PARTITION BY RANGE (k);
		CREATE TABLE parts.t0 PARTITION OF public.t DEFAULT`, shard.TrackSQL([]string{"t"}))
	return c
}

func (c *captured) exec(statements ...string) {
	c.t.Helper()
	for _, sql := range statements {
		require.NoError(c.t, pg.Exec(c.t.Context(), c, c.Schema.SQL(sql)), sql)
	}
}

func (c *captured) asSuperuser(sql string) {
	c.t.Helper()
	conn := stacktest.Connect(c.t, c.db.SuperuserURL)
	sql = strings.ReplaceAll(c.Schema.SQL(sql), "{role}", c.db.Role)
	require.NoError(c.t, pg.Exec(c.t.Context(), conn, sql), sql)
	require.NoError(c.t, conn.Close(c.t.Context()))
}

func (c *captured) inspect() *source.Integrity {
	c.t.Helper()
	integrity, err := c.Inspect(c.t.Context())
	require.NoError(c.t, err)
	return integrity
}

func (c *captured) hasSlot() bool {
	slot, err := c.ReadSlot(c.t.Context())
	require.NoError(c.t, err)
	return slot.Exists
}

func (c *captured) digest() string {
	digest, _, err := c.Digest(c.t.Context(), nil, false)
	if err != nil {
		return err.Error() // capture's session ends, and the next one mends the shard
	}
	return digest
}

// definitions describes the pipeline's own tables and functions, and the publication.
func (c *captured) definitions() []string {
	lines, err := pg.Column[string](c.t.Context(), c, `
		SELECT concat_ws(' ', relname, relpersistence, relreplident, attname, atttypid, attnotnull, atthasdef)
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = $1::text::regnamespace
		UNION ALL SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE pronamespace = $1::regnamespace
		UNION ALL SELECT (to_jsonb(p) - 'oid')::text FROM pg_publication p WHERE pubname = $1
		UNION ALL SELECT t::text FROM pg_publication_tables t WHERE pubname = $1 ORDER BY 1`, c.Schema.Name)
	require.NoError(c.t, err)
	return lines
}

func TestMendRestoresThePublicationAndTheOwnSchema(t *testing.T) {
	t.Parallel()
	c, ctx := newCaptured(t), t.Context()
	version, err := c.ServerVersion(ctx)
	require.NoError(t, err)
	signal, err := pg.Value[string](ctx, c, c.Schema.SQL(`SELECT pg_get_functiondef('{schema}.signal'::regproc)`))
	require.NoError(t, err)
	const alter = `ALTER PUBLICATION {schema} `
	whole, history := precondition.PublicationWhole, precondition.PublicationUnaltered
	tables, functions := precondition.OwnTables, precondition.OwnFunctions
	intact := c.definitions()
	for _, test := range []struct {
		sql    string
		broken *precondition.Precondition
		lossy  bool
		since  int
	}{
		{alter + `SET (publish = 'insert, update, delete')`, whole, true, 0},
		{alter + `SET (publish_via_partition_root = true)`, whole, true, 0},
		{alter + `SET (publish_generated_columns = none)`, whole, true, 18},
		{alter + `SET TABLE {schema}.signals WHERE (payload = '')`, whole, true, 15},
		{alter + `SET TABLES IN SCHEMA public`, whole, true, 15},
		{alter + `RENAME TO other`, whole, true, 0},
		{alter + `RENAME TO away; ALTER PUBLICATION away RENAME TO {schema}`, history, true, 0},
		{alter + `DROP TABLE {schema}.signals;` + alter + `ADD TABLE {schema}.signals`, history, true, 0},
		{alter + `ADD TABLES IN SCHEMA parts`, precondition.PublicationSchemas, false, 15},
		{`TRUNCATE {schema}.backfills`, tables, true, 0},
		{`DELETE FROM {schema}.ownership`, tables, false, 0},
		{`ALTER TABLE {schema}.state SET UNLOGGED`, tables, false, 0},
		{`ALTER TABLE {schema}.signals REPLICA IDENTITY DEFAULT`, tables, false, 0},
		{`ALTER TABLE {schema}.backfills ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`, tables, false, 0},
		{`CREATE RULE r AS ON INSERT TO {schema}.backfills WHERE NEW.moving DO NOTHING`, tables, true, 0},
		{`CREATE TRIGGER t BEFORE UPDATE ON {schema}.tables FOR EACH ROW
			EXECUTE FUNCTION suppress_redundant_updates_trigger()`, tables, true, 0},
		{`DO $$ DECLARE t regclass; BEGIN
			FOR t IN SELECT oid FROM pg_class WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r'
				AND relname NOT IN ('state', 'format') LOOP EXECUTE 'DROP TABLE ' || t; END LOOP; END $$`,
			tables, true, 0},
		{`CREATE OR REPLACE FUNCTION {schema}.owns(key text) RETURNS boolean LANGUAGE sql AS 'SELECT false'`,
			functions, true, 0},
		{`DROP FUNCTION {schema}.signal, {schema}.skip, {schema}.note_write, {schema}.moving`, functions, true, 0},
		{signal, functions, true, 0},
		{`GRANT EXECUTE ON FUNCTION {schema}.skip TO pg_monitor; COMMENT ON PUBLICATION {schema} IS ''`, nil, false, 0},
		{alter + `ADD TABLE public.t`, nil, false, 0},
	} {
		if version < test.since*10000 {
			continue
		}
		if !c.hasSlot() {
			c.exec(c.CreateSlotSQL(version))
		}
		c.exec(`INSERT INTO {schema}.backfills (table_name, target, if_missing) VALUES ('t', '', false)`)
		require.NoError(t, c.RequireIntact(ctx), "before %s", test.sql)
		before := c.digest()
		c.asSuperuser(test.sql)
		require.True(t, test.broken == nil || c.digest() != before, "capture would not look after %s", test.sql)
		mended, err := c.Mend(ctx)
		require.NoError(t, err, test.sql)
		require.Equal(t, !test.lossy, c.hasSlot(), test.sql)
		if test.broken == nil {
			require.Empty(t, mended, test.sql)
			continue
		}
		require.NotEmpty(t, mended, test.sql)
		require.Equal(t, test.broken, mended[0].Precondition, test.sql)
		require.Equal(t, intact, c.definitions(), test.sql)
	}
}

func TestWhatCannotBeMendedNamesItsFix(t *testing.T) {
	t.Parallel()
	c := newCaptured(t)
	c.asSuperuser(`ALTER PUBLICATION {schema} OWNER TO CURRENT_USER`)
	require.ErrorContains(t, c.inspect().Lasting.Err(), "OWNER TO "+c.db.Role)
	_, err := c.Mend(t.Context())
	require.NoError(t, err, "the stream needs no owner")

	c.asSuperuser(`ALTER PUBLICATION {schema} SET (publish = 'insert')`)
	_, err = c.Mend(t.Context())
	require.ErrorContains(t, err, "leaves out updates, deletes, truncates")
	require.ErrorContains(t, err, "OWNER TO "+c.db.Role)

	c.asSuperuser(`DROP PUBLICATION {schema}; CREATE PUBLICATION {schema} FOR ALL TABLES`)
	_, err = c.Mend(t.Context())
	require.ErrorContains(t, err, "DROP PUBLICATION")

	c.exec(`TRUNCATE {schema}.format`)
	require.ErrorContains(t, c.inspect().Fatal, "DROP SCHEMA")
}

// publish does what capture does with t.
func (c *captured) publish() *source.Shape {
	ctx := c.t.Context()
	survey, err := c.Survey(ctx, c.cfg)
	require.NoError(c.t, err)
	repairs, err := c.PublicationRepairs(ctx, survey)
	require.NoError(c.t, err)
	for _, repair := range repairs {
		c.exec(repair.Statements...)
	}
	survey, err = c.Survey(ctx, c.cfg)
	require.NoError(c.t, err)
	require.NoError(c.t, c.Track(ctx, []source.Tracked{{Name: "t", Shape: survey.Shapes["t"]}}, nil))
	return survey.Shapes["t"]
}

func (c *captured) lapses() source.Lapses {
	lapses, err := c.Lapses(c.t.Context(), c.cfg, c.inspect())
	require.NoError(c.t, err)
	return lapses
}

func TestSetupAndStatusFindTheSameDenialsOfATableAndItsPartitions(t *testing.T) {
	t.Parallel()
	c := newCaptured(t)
	const force = ` ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`
	for _, test := range []struct{ sql, undo, want string }{
		{`ALTER TABLE t` + force, `ALTER TABLE t NO FORCE ROW LEVEL SECURITY`, "hides rows from"},
		{`ALTER TABLE parts.t0` + force, `ALTER ROLE {role} BYPASSRLS`, "hides rows of partition parts.t0"},
		{`REVOKE SELECT ON t FROM {role}`, `GRANT SELECT ON t TO {role}`, "GRANT SELECT ON public.t "},
		{`REVOKE SELECT ON parts.t0 FROM {role}`, `GRANT SELECT ON parts.t0 TO {role}`, "GRANT SELECT ON parts.t0"},
		{`REVOKE USAGE ON SCHEMA parts FROM {role}`, `GRANT USAGE ON SCHEMA parts TO {role}`, "USAGE ON SCHEMA parts"},
		{`ALTER TABLE parts.t0 OWNER TO CURRENT_USER`, `ALTER TABLE parts.t0 OWNER TO {role}`, "own partition"},
		{`ALTER TABLE t OWNER TO CURRENT_USER`, `ALTER TABLE t OWNER TO {role}`, "does not own it"},
	} {
		require.Empty(t, c.publish().Problems())
		require.Zero(t, c.lapses())
		c.asSuperuser(test.sql)
		require.ErrorContains(t, c.lapses().Denied.Err(), test.want)
		require.ErrorContains(t, precondition.Failures(c.publish().Problems()).Err(), test.want)
		c.asSuperuser(test.undo)
	}
}

func TestATableThatWasPublishedOnlyInPartIsPublishedAnew(t *testing.T) {
	t.Parallel()
	c := newCaptured(t)
	members := []string{`public.t`}
	if stacktest.Postgres(t).Major() >= 15 {
		members = append(members, `parts.t0 WHERE (k > 0)`, `parts.t0 (k)`)
	}
	for _, member := range members {
		before := c.publish().Published
		if member == `public.t` {
			c.exec(`ALTER PUBLICATION {schema} DROP TABLE public.t`)
		}
		c.exec(`ALTER PUBLICATION {schema} ADD TABLE ` + member)
		require.Equal(t, precondition.TablePublished, c.lapses().Mendable[0].Precondition, member)
		require.NotContains(t, []uint32{0, before}, c.publish().Published, member)
		require.Zero(t, c.lapses())
	}
	c.exec(`ALTER TABLE parts.t0 REPLICA IDENTITY NOTHING`)
	require.ErrorContains(t, c.lapses().Mendable.Err(), "parts.t0 has lost REPLICA IDENTITY FULL")
}
