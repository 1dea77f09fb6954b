package shapes_test

import (
	"fmt"
	"slices"
	"strings"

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
