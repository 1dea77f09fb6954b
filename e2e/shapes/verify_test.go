package shapes_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// verdict is verify's output, with its lists as sorted lines.
type verdict struct {
	rig.Verdict
	differences, conflicts []string
}

// sequentialSteps runs subtests that each go on from the one before.
func sequentialSteps(t *testing.T, r *rig.Rig) func(name string, test func(*testing.T)) {
	return func(name string, test func(*testing.T)) {
		passed := t.Run(name, func(sub *testing.T) {
			r.T = sub
			defer func() { r.T = t }()
			test(sub)
		})
		if !passed {
			t.FailNow()
		}
	}
}

// breakpoint is a statement that verify sends to a shard: the first that matches pattern, after skip others that do.
type breakpoint struct {
	shard, pattern string
	skip           int
}

// atScan is reached in verify's first pass, when it has read the catalogue and no row of the shard.
func atScan(shard string) breakpoint { return breakpoint{shard: shard, pattern: `LOCK TABLE ONLY`} }

// atRecheck is reached when verify reads a table's suspect rows by key for the nth time, counting from 1.
func atRecheck(shard, table string, n int) breakpoint {
	return breakpoint{shard: shard, pattern: `(?s)FROM unnest\(.*LATERAL.*\b` + table + `\b`, skip: n - 1}
}

// verifyInterrupted runs verify, holds it at a breakpoint while meanwhile runs, and requires an exit status.
func verifyInterrupted(t *testing.T, r *rig.Rig, status int, at breakpoint, meanwhile func()) rig.Verdict {
	t.Helper()
	shard := r.Shards[at.shard]
	proxy := stacktest.NewProxy(t, shard.Server.Addr())
	reached := proxy.HoldRequests(at.pattern, at.skip)
	// Only verify goes through the proxy. Without the statement cache, it sends a statement's text each time.
	config := r.ConfigWith("shards."+at.shard+".url", proxy.URL(shard.URL)+"&default_query_exec_mode=describe_exec")
	ended := make(chan rig.Outcome, 1)
	go func() { ended <- r.Try("verify", "--json", "--timeout", rig.Timeout.String(), "-c", config) }()
	select {
	case <-reached:
	case outcome := <-ended:
		require.Fail(t, "verify ended before the breakpoint", "%+v\n%s", at, outcome.Output())
	}
	meanwhile()
	proxy.Restore()
	outcome := <-ended
	require.Equal(t, status, outcome.Status, outcome.Output())
	return rig.Decode[rig.Verdict](t, outcome.Stdout)
}

// verifyStaysClean requires that what happens at a breakpoint neither raises an alarm nor leaves a row uncompared.
func verifyStaysClean(t *testing.T, r *rig.Rig, at breakpoint, meanwhile func()) {
	t.Helper()
	v := verifyInterrupted(t, r, 0, at, meanwhile)
	require.Empty(t, v.Differences)
	require.Empty(t, v.Conflicts)
	require.Empty(t, v.Unverified)
	require.Zero(t, v.Busy)
}

func verifyGives(t *testing.T, r *rig.Rig, status int, args ...string) (v verdict) {
	t.Helper()
	outcome := r.Try(append([]string{"verify", "--json", "--timeout", rig.Timeout.String()}, args...)...)
	require.Equal(t, status, outcome.Status, outcome.Output())
	v.Verdict = rig.Decode[rig.Verdict](t, outcome.Stdout)
	for _, d := range v.Differences {
		line := fmt.Sprintf("%.3s %s %s %s %t", d.Target, d.Table, d.Kind, d.Key, d.Repaired)
		v.differences = append(v.differences, line)
	}
	for _, f := range v.Conflicts {
		require.False(t, f.AtLeast, f)
		v.conflicts = append(v.conflicts, fmt.Sprintf("%s %s %s %s %d", f.Table, f.Kind, f.Shard, f.Other, f.Count))
	}
	slices.Sort(v.differences)
	slices.Sort(v.conflicts)
	return v
}

func subjectsOf(remarks []rig.Remark) (subjects []string) {
	for _, remark := range remarks {
		subjects = append(subjects, strings.TrimSpace(remark.Table+" "+remark.Target))
	}
	return subjects
}

func tamperWithSearch(t *testing.T, r *rig.Rig, method, table, identity, body string) {
	t.Helper()
	status, answer := r.AskSearch(method, "/"+r.Alias(table)+"/_doc/"+url.PathEscape(identity), body)
	require.Less(t, status, 300, "%s", answer)
}

func allowReplicas(r *rig.Rig) {
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
}

// newEveryShape has a table of each shape. Shard n holds tenant n, and both number their rows from 1.
func newEveryShape(t *testing.T) *rig.Rig {
	r := rig.New(t, rig.Options{
		Stores: 1,
		Schema: `
			CREATE TABLE files (id int PRIMARY KEY, name text);
			CREATE TABLE events (k int, id int PRIMARY KEY, name text);
			CREATE TABLE tokens (k int NOT NULL, code text NOT NULL UNIQUE, name text, secret text);
			CREATE TABLE films (k int, id int, name text, PRIMARY KEY (k, id));
			CREATE TABLE old (k int, id int, name text, PRIMARY KEY (k, id));
			CREATE TABLE never (k int PRIMARY KEY);
			CREATE TABLE heap (name text)`,
		Tables: `{"*": {shard_key: k}, tokens: {shard_key: k, only: [name]}, users: {schemas: "tenant_*"},
			old: {shard_key: k}, never: {shard_key: k}}`,
		Indexes: `{files_by_name: {table: files, columns: [name]}, events_by_name: {table: events, columns: [name]},
			users_by_name: {table: users, columns: [name]}}`,
	})
	for n := 1; n <= 2; n++ {
		shard := r.Shards[fmt.Sprint("s", n)]
		if rig.Value[int](shard, "SELECT current_setting('server_version_num')::int") >= 180000 {
			shard.Exec("ALTER TABLE films ADD shout text GENERATED ALWAYS AS (upper(name)) VIRTUAL")
		}
		shard.Exec(fmt.Sprintf(`
			CREATE SCHEMA tenant_%[1]d; CREATE TABLE tenant_%[1]d.users (id int PRIMARY KEY, name text);
			INSERT INTO files SELECT n, 'name ' || n FROM generate_series(1, 4) n;
			INSERT INTO tenant_%[1]d.users TABLE files;
			INSERT INTO events SELECT CASE WHEN id > 2 THEN %[1]d END, * FROM files;
			INSERT INTO tokens SELECT %[1]d, 'c:' || id, name, 'hidden' FROM files;
			INSERT INTO films SELECT %[1]d, * FROM files;
			INSERT INTO old SELECT %[1]d, * FROM files`, n))
	}
	r.Shards["s2"].Exec(`CREATE TABLE lone (k int, id int, name text, PRIMARY KEY (k, id));
		INSERT INTO lone SELECT 2, * FROM files`)
	r.WithSearch(nil, `{"*": {}}`)
	r.WithAnalytics(nil, `{"*": {}}`)
	return r
}

func TestVerifyFollowsThePlacement(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores:  1,
		Schema:  `CREATE TABLE notes (k int, id int, name text, PRIMARY KEY (k, id))`,
		Tables:  `{notes: {shard_key: k}}`,
		Indexes: `{by_name: {table: notes, columns: [name]}}`,
	})
	r.Set("placement", `{directory: {"1": s1, "2": s1, "3": s2}}`)
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(`INSERT INTO notes SELECT 1 + n % 2, n, 'note ' || n FROM generate_series(1, 40) n`)
	s2.Exec(`INSERT INTO notes VALUES (3, 1, 'own')`)
	allowReplicas(r)
	r.Set("audit.rows_per_second", "0")
	r.Up()
	step := sequentialSteps(t, r)

	step("misplaced rows are counted, and stay in the targets", func(t *testing.T) {
		s1.Exec(`INSERT INTO notes SELECT 3, n, 'stray' FROM generate_series(2, 8) n`)
		r.Try("wait")
		before := r.IndexEntries("by_name")
		v := verifyGives(t, r, 1, "--repair")
		require.Equal(t, []string{"notes misplaced s1 s2 7"}, v.conflicts)
		require.Empty(t, v.differences)
		require.Len(t, before, 48)
		require.ElementsMatch(t, before, r.IndexEntries("by_name"))
		s1.Exec(`DELETE FROM notes WHERE k = 3`)
	})

	step("a move's copies are neither misplaced nor collisions", func(t *testing.T) {
		r.Must("reshard", "start", "--key", "2", "--to", "s2", "--wait")
		require.EqualValues(t, 41, verifyGives(t, r, 0).Rows)
		r.Must("reshard", "switch-reads")
		s1.Exec(`UPDATE notes SET name = 'before the cutover'`)
		r.Stores["g1"].Exec("DELETE FROM " + r.EntriesTable("g1", "by_name") + " WHERE id = '3:1'")
		v := verifyInterrupted(t, r, 1, atScan("s2"), func() {
			r.Must("reshard", "switch-writes", "--budget", "2s")
			s2.Exec(`UPDATE notes SET name = 'after the cutover' WHERE k = 2`)
			r.Must("reshard", "finish", "--grace", "0s")
		})
		require.Equal(t, []rig.Difference{
			{Kind: "missing", Target: "gsi.g1", View: "by_name", Table: "notes", Shard: "s2", Key: "3:1"},
		}, v.Differences)
		require.Empty(t, v.Conflicts)
		require.Empty(t, v.Unverified)
		require.EqualValues(t, 41, verifyGives(t, r, 0, "--repair").Rows)
	})

	step("the fence hides no misplaced row", func(t *testing.T) {
		s1.Exec(fmt.Sprintf(`SELECT shardstream_%s.skip();
			INSERT INTO notes VALUES (2, 1, 'twice'), (2, 99, 'nowhere')`, r.Name))
		require.Equal(t, []string{"notes collision s1 s2 1", "notes misplaced s1 s2 2"}, verifyGives(t, r, 1).conflicts)
	})
}
