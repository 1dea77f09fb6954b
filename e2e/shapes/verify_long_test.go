//go:build long

package shapes_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestVerifyTablesOfEveryShape(t *testing.T) {
	t.Parallel()
	r := newEveryShape(t)
	r.Set("audit.rows_per_second", "0")
	r.Up()
	step := sequentialSteps(t, r)

	step("all is right, and the tables with nothing to compare are named", func(t *testing.T) {
		r.EachShard(`ALTER TABLE old RENAME TO renamed; DROP TABLE never`)
		r.Shards["s1"].Exec(`ALTER TABLE films RENAME name TO title`)
		v := verifyGives(t, r, 0)
		require.EqualValues(t, 6*8+4, v.Rows)
		require.Equal(t, []string{"heap", "never"}, subjectsOf(v.Notes))
		require.Contains(t, v.Notes[0].Reason, "ADD PRIMARY KEY")
		require.Contains(t, v.Notes[1].Reason, "take it out of the file")
		r.Shards["s2"].Exec(`ALTER TABLE films RENAME name TO title`)
	})

	step("a key selects the tables whose type it fits", func(t *testing.T) {
		require.EqualValues(t, 4, verifyGives(t, r, 0, "--key", "tenant_2").Rows)
		require.EqualValues(t, 2+4*4, verifyGives(t, r, 0, "--key", "02").Rows)
		for refusal, args := range map[string][]string{
			"is local":             {"--key", "2", "--table", "files"},
			"which is integer":     {"--key", "two", "--table", "films"},
			"no shard has a table": {"--table", "flims"},
		} {
			outcome := r.Try(append([]string{"verify"}, args...)...)
			require.Equal(t, 2, outcome.Status, outcome.Output())
			require.Contains(t, outcome.Stderr, refusal)
		}
	})

	step("rows changed by hand are named and repaired", func(t *testing.T) {
		var expected []string
		for _, row := range [][2]string{
			{"files", `\@s2:1`}, {"events", `\@s1:1`}, {"events", "2:3"}, {"tokens", `1:c\:1`},
			{"films", "1:1"}, {"old", "2:2"}, {"users", "tenant_2:1"}, {"lone", "2:1"},
		} {
			tamperWithSearch(t, r, http.MethodDelete, row[0], row[1], "")
			expected = append(expected, fmt.Sprintf("sea %s missing %s", row[0], row[1]))
		}
		for _, row := range [][2]string{{"files", `\@gone:1`}, {"users", "tenant_9:1"}, {"lone", "x:y:z"}} {
			tamperWithSearch(t, r, http.MethodPut, row[0], row[1], `{"name": "stray"}`)
			expected = append(expected, fmt.Sprintf("sea %s extra %s", row[0], row[1]))
		}
		for _, row := range [][3]string{
			{"files", `\@s1:2`, "id = 2 AND _local = 's1'"}, {"events", `\@s2:2`, "id = 2 AND _local = 's2'"},
			{"users", "tenant_1:2", "id = 2 AND _source = 's1'"},
		} {
			r.Analytics(fmt.Sprintf(`INSERT INTO _%s.%s_v1 SELECT * REPLACE ('forged' AS name, _version + 1 AS _version)
				FROM (SELECT * FROM _%[1]s.%[2]s_v1 FINAL WHERE %s)`, r.Name, row[0], row[2]))
			r.Stores["g1"].Exec("DELETE FROM "+r.EntriesTable("g1", row[0]+"_by_name")+" WHERE id = $1", row[1])
			expected = append(expected, fmt.Sprintf("ana %s changed %s", row[0], row[1]),
				fmt.Sprintf("gsi %s missing %s", row[0], row[1]))
		}
		slices.Sort(expected)
		with := func(repaired bool) (lines []string) {
			for _, line := range expected {
				lines = append(lines, fmt.Sprint(line, " ", repaired))
			}
			return lines
		}
		require.Equal(t, with(false), verifyGives(t, r, 1).differences)
		require.Equal(t, []string{`sea files extra \@gone:1 false`, `sea files missing \@s2:1 false`},
			verifyGives(t, r, 1, "--table", "files", "--shard", "s2", "--target", "search").differences[:2])
		require.Equal(t, with(true), verifyGives(t, r, 0, "--repair").differences)
		r.RequireRight()
	})

	step("tenants and columns that come and go meanwhile raise no alarm", func(t *testing.T) {
		verifyStaysClean(t, r, atScan("s1"), func() {
			r.Shards["s1"].Exec(`CREATE SCHEMA tenant_3; CREATE TABLE tenant_3.users (LIKE files INCLUDING ALL);
				INSERT INTO tenant_3.users TABLE files; DROP SCHEMA tenant_1 CASCADE`)
			r.EachShard(`ALTER TABLE renamed ADD size int DEFAULT 7; ALTER TABLE renamed RENAME name TO label`)
			r.Wait()
		})
	})

	step("dead letters of local rows and tenants are retried", func(t *testing.T) {
		tables := []string{"events", "files", "users"}
		for _, table := range tables {
			r.Analytics(fmt.Sprintf("ALTER TABLE _%s.%s_v1 ADD CONSTRAINT fits CHECK ifNull(name, '') != 'refused'",
				r.Name, table))
		}
		r.Shards["s2"].Exec(`UPDATE events SET name = 'refused' WHERE id IN (1, 3);
			UPDATE files SET name = 'refused' WHERE id = 1; UPDATE tenant_2.users SET name = 'refused' WHERE id = 1`)
		r.Wait()
		deadLetters := func(args ...string) (keys []string) {
			listed := r.Must(append([]string{"dead-letters", "list", "--json"}, args...)...)
			for _, dead := range rig.Decode[[]rig.DeadLetter](t, listed) {
				keys = append(keys, dead.Table+" "+dead.Key)
			}
			return keys
		}
		refused := []string{`events \@s2:1`, "events 2:3", `files \@s2:1`, "users tenant_2:1"}
		require.ElementsMatch(t, refused, deadLetters())
		require.Equal(t, []string{`files \@s2:1`}, deadLetters("--table", "files", "--key", `\@s2:1`))
		for _, table := range tables {
			r.Analytics(fmt.Sprintf("ALTER TABLE _%s.%s_v1 DROP CONSTRAINT fits", r.Name, table))
		}
		r.Must("dead-letters", "retry", "--wait")
		require.Empty(t, deadLetters())
		r.RequireRight()
	})

	step("writes to each shape raise no alarm", func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var writing errgroup.Group
		writing.Go(func() (err error) {
			for n := 0; err == nil && ctx.Err() == nil; n++ {
				_, err = r.Shards["s2"].Pool.Exec(t.Context(), fmt.Sprintf(`
					UPDATE events SET k = CASE WHEN k IS NULL THEN 2 END WHERE id = %[1]d;
					UPDATE files SET name = 'name %[2]d' WHERE id = %[1]d;
					UPDATE films SET title = 'title %[2]d' WHERE id = %[1]d;
					UPDATE tokens SET code = 'c%[2]d' WHERE name = 'name %[1]d';
					DELETE FROM tenant_2.users WHERE id > 4; INSERT INTO tenant_2.users VALUES (5 + %[2]d, 'new');
					SELECT pg_sleep(0.02)`, 1+n%4, n))
			}
			return err
		})
		require.Empty(t, verifyGives(t, r, 0, "--target", rig.Scale("gsi", "")).differences)
		stop()
		require.NoError(t, writing.Wait())
	})

	if stacktest.FullSize() {
		step("a table that stays locked, or cannot be backfilled, is given up on", func(t *testing.T) {
			tamperWithSearch(t, r, http.MethodDelete, "files", `\@s1:4`, "")
			s1 := r.Shards["s1"]
			s1.Exec(`REVOKE SELECT ON events FROM CURRENT_USER`)
			r.Must("backfill", "--table", "events")
			holder, err := s1.Pool.Begin(t.Context())
			require.NoError(t, err)
			_, err = holder.Exec(t.Context(), `LOCK TABLE films`)
			require.NoError(t, err)
			v := verifyGives(t, r, 1, "--repair")
			require.NoError(t, holder.Rollback(t.Context()))
			s1.Exec(`GRANT SELECT ON events TO CURRENT_USER`)
			require.Equal(t, []string{`sea files missing \@s1:4 true`}, v.differences)
			require.Equal(t, []string{"events", "films"}, subjectsOf(v.Unverified))
			require.Contains(t, v.Unverified[0].Reason, "permission denied")
			require.Contains(t, v.Unverified[1].Reason, "locked")
			r.Wait()
		})
	}

	step("tables in trouble are named, and the others are repaired", func(t *testing.T) {
		tamperWithSearch(t, r, http.MethodDelete, "files", `\@s1:3`, "")
		r.EachShard(`DROP TABLE renamed`)
		r.Shards["s1"].Exec(`ALTER TABLE tokens DROP CONSTRAINT tokens_code_key`)
		r.Analytics(fmt.Sprintf("DROP TABLE _%s.lone_v1 SYNC", r.Name))
		r.Must("wait", "--table", "lone") // a lost table is no trouble, since the pipeline replaces it
		v := verifyGives(t, r, 1, "--repair")
		require.Equal(t, []string{`sea files missing \@s1:3 true`}, v.differences)
		require.Equal(t, []string{"tokens"}, subjectsOf(v.Unverified))
		require.Contains(t, v.Unverified[0].Reason, "ADD PRIMARY KEY")
		require.Equal(t, []string{"heap", "never", "old"}, subjectsOf(v.Notes))
		verifyGives(t, r, 0, "--table", "files", "--table", "old")
		require.Contains(t, r.Try("verify", "--table", "tokens").Stdout, "Not verified: table tokens: ")
	})
}

func TestVerifyNamesConflictsBetweenShards(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(3), Stores: 1,
		Schema: `
			CREATE TABLE items (id int PRIMARY KEY, name text);
			CREATE TABLE indexed (LIKE items INCLUDING ALL);
			CREATE TABLE plans (LIKE items INCLUDING ALL);
			CREATE TABLE rates (LIKE items INCLUDING ALL);
			CREATE TABLE notes (k int, id int, name text, PRIMARY KEY (k, id));
			CREATE SCHEMA tenant_0; CREATE TABLE tenant_0.users (LIKE items INCLUDING ALL)`,
		Tables: `{items: {shard_key: id}, indexed: {shard_key: id}, plans: {reference: s1}, notes: {shard_key: k},
			rates: {reference: s1, replicate: true}, users: {schemas: "tenant_*"}}`,
		Indexes: `{by_name: {table: indexed, columns: [name]}}`,
	})
	r.WithSearch(nil, `{items: {}, notes: {}, users: {}}`)
	s1, s2, s3 := r.Shards["s1"], r.Shards["s2"], r.Shards["s3"]
	allowReplicas(r)
	s1.Exec(`INSERT INTO notes SELECT 1, n, 'note' FROM generate_series(1, 20) n;
		INSERT INTO rates VALUES (1, 'a'), (2, 'b')`)
	// Tenant 2 is on two shards with different rows, and s3's copy of plans is empty. Neither loses a row.
	s1.Exec(`INSERT INTO notes VALUES (2, 1, 'here'); INSERT INTO plans SELECT n, 'plan' FROM generate_series(1, 9) n`)
	s2.Exec(`INSERT INTO notes VALUES (2, 2, 'there'); INSERT INTO plans SELECT n, 'plan' FROM generate_series(1, 9) n;
		ALTER TABLE plans ADD newer int DEFAULT 1`)
	r.Set("audit.rows_per_second", "0")
	r.Up()
	step := sequentialSteps(t, r)

	step("a tenant that the application is moving is no conflict", func(t *testing.T) {
		s2.Exec(`INSERT INTO notes SELECT 1, n, 'note' FROM generate_series(1, 20) n`)
		// Verify reads the shards in order, so by s3 its first recheck has seen the rows on both s1 and s2.
		verifyStaysClean(t, r, atRecheck("s3", "notes", 1), func() {
			s1.Exec(`DELETE FROM notes WHERE k = 1`)
			s2.Exec(`UPDATE notes SET name = 'moved' WHERE k = 1`)
		})
	})

	step("a change that is on its way to each copy is no conflict", func(t *testing.T) {
		s1.Exec(`UPDATE plans SET name = 'new' WHERE id = 1`)
		verifyStaysClean(t, r, atRecheck("s2", "plans", 2), func() {
			s2.Exec(`UPDATE plans SET name = 'new' WHERE id = 1`)
		})
	})

	step("conflicts are counted, and repair goes around them", func(t *testing.T) {
		s1.Exec(`INSERT INTO items SELECT n, 'first' FROM generate_series(1, 1000) n;
			INSERT INTO tenant_0.users VALUES (1, 'a'), (2, 'b');
			INSERT INTO indexed VALUES (1, NULL), (2, 'one key'), (3, 'alone')`)
		s2.Exec(`INSERT INTO items SELECT n, 'second' FROM generate_series(1, 1005) n;
			INSERT INTO indexed VALUES (1, NULL), (2, 'another');
			UPDATE plans SET name = NULL WHERE id = 2; DELETE FROM plans WHERE id = 3;
			INSERT INTO plans VALUES (10, 'own')`)
		s3.Exec(`INSERT INTO items VALUES (1, 'third'); INSERT INTO tenant_0.users VALUES (2, 'b');
			ALTER TABLE rates DISABLE TRIGGER USER; DELETE FROM rates; ALTER TABLE rates ENABLE TRIGGER USER`)
		r.Try("wait")
		before := r.Documents("items", "")
		tamperWithSearch(t, r, http.MethodDelete, "items", "1003", "")

		v := verifyGives(t, r, 1, "--repair")
		require.Equal(t, []string{
			"indexed collision s1 s2 2", "items collision s1 s2 1000",
			"items collision s1 s3 1", "items collision s2 s3 1",
			"plans differing_copy s2 s1 3", "rates differing_copy s3 s1 2", "users collision s1 s3 1",
		}, v.conflicts)
		require.Equal(t, []string{"sea items missing 1003 true"}, v.differences)
		require.Empty(t, v.Unverified)
		named := func(documents []rig.Row) (lines []string) {
			for _, d := range documents {
				lines = append(lines, fmt.Sprint(d["id"], d["name"]))
			}
			return lines
		}
		r.RequireSameLines("items", named(before), named(r.Documents("items", "")))

		text := r.Try("verify", "--table", "items", "--table", "users", "--shard", "s3").Stdout
		require.Contains(t, text, "Conflict: table items: s1 and s3 both hold 1 row with the same identity")
		require.Contains(t, text, "`local: true`")
		require.Contains(t, text, "rename the tenant's schema")
		require.NotContains(t, text, "1000 rows")
	})
}
