package newshard

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
)

var awkwardStatements = []string{
	`COMMENT ON TABLE "a;""b" IS 'it''s;` + "\n\\restrict x\n" + `-- no comment'`,
	`CREATE FUNCTION "f"() RETURNS "int4" AS $_$ SELECT $1; $$ ' $_$`,
	`CREATE FUNCTION "g"() BEGIN ATOMIC SELECT 1; SELECT CASE WHEN $1 THEN "end" END; END`,
	`CREATE RULE "r" AS ON INSERT TO "t" DO (SELECT 1; SELECT 2)`,
}

func awkwardScript() string {
	return "--\n-- it's a dump\n\\restrict abc1\n" +
		lists.Join(awkwardStatements, "", func(s string) string { return s + ";\n\n" }) + "\\unrestrict abc1\n"
}

func TestAScriptIsSplitOnlyBetweenStatements(t *testing.T) {
	statements, err := splitScript(awkwardScript())
	require.NoError(t, err)
	require.Equal(t, awkwardStatements, lists.Map(statements, statement.String))
	for script, want := range map[string]string{
		"\\connect other\n": `psql command \connect`, "SELECT 'a": "unclosed quote",
		"SELECT $a$ $b$;": "unclosed dollar", "SELECT (1;": "in the middle",
	} {
		_, err := splitScript(script)
		require.ErrorContains(t, err, want)
	}
}

func FuzzSplitScript(f *testing.F) {
	f.Add(awkwardScript())
	f.Add(`GRANT ALL ON "t" TO "a", PUBLIC; ALTER TABLE "t" ENABLE TRIGGER "x";`)
	f.Add(`CREATE SCHEMA; SET SESSION AUTHORIZATION;`)
	f.Fuzz(func(t *testing.T, script string) {
		statements, _ := splitScript(script)
		for _, s := range ownersLate(statements) {
			again, err := splitScript(s.String() + "\n;")
			require.NoError(t, err)
			require.Equal(t, []string{s.String()}, lists.Map(again, statement.String))
			s.roles()
			s.concernsTrigger(nil)
			s.unprivileged()
		}
	})
}

func TestOnlyRolesAreTakenForRoles(t *testing.T) {
	for sql, want := range map[string][]string{
		`ALTER TABLE "s"."t" OWNER TO "a";`:                                              {`"a"`},
		`ALTER DEFAULT PRIVILEGES FOR ROLE "a" IN SCHEMA "s" GRANT ALL ON TYPES TO "b";`: {`"a"`, `"b"`},
		`CREATE POLICY "p" ON "t" TO "a", "b" USING (("x" IS DISTINCT FROM "y"));`:       {`"a"`, `"b"`},
		`CREATE USER MAPPING FOR "a" SERVER "s";`:                                        {`"a"`},
		`REVOKE ALL ON SCHEMA "s" FROM PUBLIC;`:                                          {},
		`CREATE VIEW "v" AS SELECT 1 FROM "t";`:                                          {},
	} {
		statements, err := splitScript(sql)
		require.NoError(t, err)
		require.Equal(t, want, lists.Map(statements[0].roles(), func(t *token) string { return t.text }), sql)
	}
}

func TestSecretsStayOutOfTheConnectionString(t *testing.T) {
	const want = `dbname='it\'s' host='a,b' options='-c x=y' port='1,2' service='shardstream' sslmode='prefer' ` +
		`target_session_attrs='read-write' user='u'`
	for _, url := range []string{
		"postgres://u:p%20w@a:1,b:2/it's?sslmode=prefer&sslpassword=key&options=-c%20x%3Dy&pool_max_conns=3",
		`user=u password = 'p w' host=a,b port=1,2 dbname='it\'s' sslmode=prefer sslpassword=key options='-c x=y'`,
	} {
		folder := t.TempDir()
		conninfo, secrets, err := libpqLogin(url, folder)
		require.NoError(t, err)
		require.Equal(t, want, conninfo)
		require.Contains(t, secrets, "PGPASSWORD=p w")
		services, err := os.ReadFile(filepath.Join(folder, "services"))
		require.NoError(t, err)
		require.Contains(t, string(services), "sslpassword=key")
	}
}
