//go:build long

package split_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestInitOnAnotherServerNamesTheRolesThatItLacks(t *testing.T) {
	w := newWorld(t, `CREATE TABLE t (k serial PRIMARY KEY)`, `{t: {shard_key: k}}`, 0)
	// An older server also refuses a setting at the top of a recent dump.
	s2 := w.AddShard(stacktest.NewPostgres(t, stack.PostgresOptions{Version: "15"}), stacktest.Encoding("LATIN1"))
	reader, writer := w.newRole(""), w.newRole("")
	w.s1.Exec(`GRANT SELECT ON t TO ` + reader + `; GRANT INSERT ON t TO ` + writer + `; CREATE PUBLICATION theirs;
		ALTER DATABASE ` + w.s1.Name + ` SET work_mem = '9MB'`)
	outcome := w.refused(`CREATE ROLE "`+reader+`"`, w.initCommand("s2")...)
	require.Contains(t, outcome.Stderr, `CREATE ROLE "`+writer+`"`)
	w.requireEmpty("s2")

	s2.AsSuperuser("CREATE ROLE " + reader + "; CREATE ROLE " + writer)
	output := w.Must(w.initCommand("s2")...)
	require.True(t, rig.Value[bool](s2, `SELECT has_table_privilege($1, 't', 'SELECT')`, reader))
	require.Contains(t, output, "collation, encoding, work_mem")
	require.Contains(t, output, "publication theirs")
}

func TestInitLeavesTenantsSchemasBehind(t *testing.T) {
	w := newWorld(t, `
		CREATE TABLE plans (id serial PRIMARY KEY); INSERT INTO plans DEFAULT VALUES;
		CREATE SCHEMA "tenant_A*"; CREATE TABLE "tenant_A*".users (id serial PRIMARY KEY, plan int REFERENCES plans)`,
		`{users: {schemas: "tenant_*"}, plans: {reference: s1}}`, 1)
	require.Contains(t, w.Must(w.initCommand("s2")...), "schemas were not copied: tenant_A*")
	require.Equal(t, []string{"plans"},
		rig.Column[string](w.Shards["s2"], `SELECT relname::text FROM pg_stat_user_tables`))
	require.Contains(t, w.Must(w.initCommand("s2")...), "Nothing was changed")
}
