package shapes_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const conflictColumns = "(k int NOT NULL, id int, email text, PRIMARY KEY (k, id))"

// conflictRows inserts a tenant's rows, whose emails are like 7-1.
func conflictRows(table string, tenant, count int) string {
	const insert = "INSERT INTO %s SELECT %d, i, '%[2]d-' || i FROM generate_series(1, %d) i;"
	return fmt.Sprintf(insert, table, tenant, count)
}

func conflictTenant(tenant int) string {
	table := fmt.Sprintf("tenant_%d.users", tenant)
	return fmt.Sprintf("CREATE SCHEMA tenant_%d; CREATE TABLE %s %s;", tenant, table, conflictColumns) +
		conflictRows(table, tenant, 20)
}

// conflictFindings lists what status finds, as in "collision u s1 s2".
func conflictFindings(r *rig.Rig) (found []string) {
	type status struct {
		Shards []struct {
			Conflicts []rig.Conflict `json:"conflicts"`
		} `json:"shards"`
	}
	for _, shard := range rig.JSON[status](r, "status").Shards {
		for _, f := range shard.Conflicts {
			found = append(found, fmt.Sprint(f.Kind, " ", f.Table, " ", f.Shard, " ", f.Other))
		}
	}
	slices.Sort(found)
	return found
}

// requireConflicts requires that after a wait, status and check have just these findings, and both say the same things.
func requireConflicts(r *rig.Rig, expected []string, said ...string) {
	r.T.Helper()
	r.Wait()
	require.Equal(r.T, expected, conflictFindings(r))
	for _, command := range []string{"status", "check"} {
		outcome := r.Try(command)
		require.Equal(r.T, len(expected) > 0, outcome.Status != 0, outcome.Output())
		require.Equal(r.T, len(expected), strings.Count(outcome.Stdout, "PROBLEM"), outcome.Output())
		for _, text := range said {
			require.Contains(r.T, outcome.Stdout, text)
		}
	}
}

func TestRowsThatShardsDisagreeAboutAreNamedUntilTheyAreMended(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(3), Stores: 1,
		Schema: `CREATE TABLE child (id int PRIMARY KEY, email text);
			CREATE TABLE named (k text, id text, PRIMARY KEY (k, id));
			CREATE TABLE loose (k int, id int PRIMARY KEY); INSERT INTO loose VALUES (NULL, 1);
			CREATE TABLE countries (code text PRIMARY KEY, name text);
			INSERT INTO countries VALUES ('fr', 'France'), ('aq', NULL)`,
		Tables:  `{child: {shard_key: id}, named: {shard_key: k}, loose: {shard_key: k}, countries: {reference: s1}}`,
		Indexes: `{child_email: {table: child, columns: [email]}}`,
	})
	s1, s2, s3 := r.Shards["s1"], r.Shards["s2"], r.Shards["s3"]
	s1.Exec("INSERT INTO child SELECT i, 'a' || i FROM generate_series(1, 1000) i")
	s2.Exec("INSERT INTO child SELECT i, 'b' || i FROM generate_series(1, 1000) i")
	s3.Exec("UPDATE countries SET name = '' WHERE code = 'aq'")

	before := r.Try("check")
	require.NotZero(t, before.Status)
	require.Contains(t, before.Stdout, "table child: s1 and s2 both hold 1000 rows with the same identity")
	require.Contains(t, before.Stdout, `table countries: the copy on s3 differs in 1 row (such as "aq")`)
	run := r.Up()
	requireConflicts(r, []string{"collision child s1 s2", "differing_copy countries s3 s1"},
		"`local: true`", "`replicate: true`")
	rig.Until(t, "the metric shows it", func() bool {
		return run.Metric(`shardstream_conflicts{kind="collision",shard="s1"}`) == 1
	})
	require.Contains(t, run.Get("/v1/status").Body, "s1 and s2 both hold 1000 rows")

	r.Set("tables.child", "{local: true}")
	s3.Exec("UPDATE countries SET name = NULL WHERE code = 'aq'")
	r.Must("setup")
	run.AwaitLog("taking up the configuration")
	rig.Until(t, "the findings go with no command", func() bool { return conflictFindings(r) == nil })
	r.RequireRight()

	t.Log("a later row, among more than are noted, and with a key that needs escaping")
	const secret = `se:cr\et'"`
	s2.Exec("INSERT INTO named VALUES ($1, $1), ($1, 'other')", secret)
	r.Wait()
	s3.Exec(`INSERT INTO named SELECT 'bulk', i::text FROM generate_series(1, 6000) i
		UNION ALL SELECT $1::text, $1`, secret)
	requireConflicts(r, []string{"collision named s2 s3"}, "both hold 1 row")
	s3.Exec("UPDATE named SET id = 'moved aside' WHERE k = $1", secret)
	requireConflicts(r, nil)
	require.NotContains(t, run.Log(), "cr\\")
}
