package shapes_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// migrating is two tables in all three targets, with tenant 1 on s1 and tenant 2 on s2.
func migrating(t *testing.T) (*rig.Rig, *rig.Process) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Schema: `CREATE TABLE u (k int NOT NULL, id int, email text, PRIMARY KEY (k, id));
			CREATE TABLE other (k int NOT NULL, id int PRIMARY KEY, code text)`,
		Tables:  `{u: {shard_key: k}, other: {shard_key: k}}`,
		Indexes: `{by_email: {table: u, columns: [email]}, by_code: {table: other, columns: [code]}}`,
	})
	for k, shard := range []string{"s1", "s2"} {
		r.Shards[shard].Exec(`INSERT INTO u SELECT $1::int, n, format('%s-%s@example.com', $1, n)
			FROM generate_series(1, 20) n`, k+1)
		r.Shards[shard].Exec(`INSERT INTO other VALUES ($1::int, 1, 'code' || $1)`, k+1)
	}
	r.WithSearch(nil, `{u: {}, other: {}}`)
	r.WithAnalytics(nil, `{u: {}, other: {}}`)
	return r, r.Up()
}

func requireFoundOn(t *testing.T, process *rig.Process, email string, shards ...string) {
	t.Helper()
	answer := process.Lookup("by_email", email, "rows=true")
	rig.Until(t, "the API has seen the latest checkpoints", func() bool {
		answer = process.Lookup("by_email", email, "rows=true")
		return answer.Complete
	})
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	var found []string
	for _, match := range answer.Matches {
		found = append(found, match.Shard)
	}
	require.Equal(t, shards, found, answer.Body)
}

func TestMigrationsOfKeysNeedNoOperator(t *testing.T) {
	r, process := migrating(t)
	s1, s2 := r.Shards["s1"], r.Shards["s2"]

	t.Log("Rows share a key while it is dropped, and it is back before capture looks")
	s1.Exec(`ALTER TABLE u DROP CONSTRAINT u_pkey; UPDATE u SET id = id + 1; UPDATE u SET id = id - 1;
		UPDATE u SET id = 21 - id;
		ALTER TABLE u ADD PRIMARY KEY (k, id)`)
	r.RequireRight()
	read := process.Metric("shardstream_backfill_rows_total")
	s1.Exec(`REINDEX TABLE CONCURRENTLY u`)
	r.Wait()
	require.InDelta(t, read, process.Metric("shardstream_backfill_rows_total"), 0,
		"a new index under the same constraint")

	t.Log("The primary key is replaced, one shard at a time")
	const replaceKey = `ALTER TABLE u ADD uid uuid NOT NULL DEFAULT gen_random_uuid(), DROP CONSTRAINT u_pkey,
		ADD PRIMARY KEY (uid);
		INSERT INTO u (k, id, email) SELECT k, 1, 'same-id-' || email FROM u WHERE id = 1;
		DELETE FROM u WHERE id = 2`
	s1.Exec(replaceKey)
	s2.Exec(`UPDATE other SET code = 'meanwhile'`)
	r.Must("wait", "--table", "other", "--timeout", rig.Timeout.String())
	require.Len(t, r.Documents("other", `{"term": {"code.keyword": "meanwhile"}}`), 1)
	s2.Exec(replaceKey)
	r.RequireRight()
	requireFoundOn(t, process, "same-id-2-1@example.com", "s2")

	t.Log("The shard key becomes nullable, and rows lose and gain it")
	s1.Exec(`ALTER TABLE u ALTER k DROP NOT NULL; INSERT INTO u (id, email) VALUES (99, 'nobodys@example.com')`)
	r.RequireRight()
	requireFoundOn(t, process, "nobodys@example.com", "s1")
	requireFoundOn(t, process, "absent@example.com")
	s1.Exec(`UPDATE u SET k = CASE id WHEN 99 THEN 1 END WHERE id IN (3, 99)`)
	r.RequireRight()

	t.Log("The primary key gives way to a unique index, and then the table has no key for a while")
	r.EachShard(`CREATE UNIQUE INDEX uid ON u (uid); ALTER TABLE u DROP CONSTRAINT u_pkey; UPDATE u SET id = -id`)
	r.RequireRight()
	s2.Exec(`DROP INDEX uid; UPDATE u SET email = 'keyless-' || email; UPDATE other SET code = 'goes on'`)
	waited := r.Try("wait", "--timeout", rig.Timeout.String())
	require.Equal(t, 1, waited.Status)
	require.Contains(t, waited.Stderr, "table u on shard s2: it has no primary key")
	require.Len(t, r.Documents("other", `{"term": {"code.keyword": "goes on"}}`), 1)
	require.Equal(t, 1, r.Try("status").Status)
	r.Must("setup")
	r.Must("rebuild", "search", "--table", "other")
	rebuilt := r.Try("rebuild", "gsi")
	require.Equal(t, 1, rebuilt.Status)
	require.Contains(t, rebuilt.Stderr, "all but these tables were rebuilt")
	s2.Exec(`ALTER TABLE u ADD PRIMARY KEY (uid)`)
	r.RequireRight()
	r.Must("status")
}

func TestMigrationsOfNamesNeedNoOperator(t *testing.T) {
	r, process := migrating(t)
	s1, s2 := r.Shards["s1"], r.Shards["s2"]

	t.Log("An indexed column is renamed, one shard at a time")
	s1.Exec(`ALTER TABLE u RENAME email TO address; INSERT INTO u VALUES (1, 21, 'renamed@example.com')`)
	s2.Exec(`INSERT INTO u VALUES (2, 21, 'not-yet@example.com')`)
	r.RequireRight()
	requireFoundOn(t, process, "renamed@example.com", "s1")
	requireFoundOn(t, process, "not-yet@example.com", "s2")
	requireFoundOn(t, process, "absent@example.com")
	r.Must("rebuild", "by_email")
	s2.Exec(`ALTER TABLE u RENAME email TO address`)
	r.RequireRight()

	t.Log("The table is renamed behind a view, and gains a virtual column")
	r.EachShard(`ALTER TABLE u RENAME TO people; CREATE VIEW u AS SELECT * FROM people;
		UPDATE u SET address = 'moved-' || address WHERE id = 1`)
	r.RequireRight()
	r.EachShard(`DROP VIEW u`)
	requireFoundOn(t, process, "moved-2-1@example.com", "s2")
	requireNote(r, "table u has been renamed to people")
	r.EachShard(`ALTER TABLE people ADD domain text GENERATED ALWAYS AS (split_part(address, '@', 2)) VIRTUAL`)
	r.Wait()
	r.EachShard(`UPDATE people SET address = 'virtual-' || address WHERE id = 2; DELETE FROM people WHERE id = 3`)
	r.RequireRight()

	t.Log("The other table is dropped")
	s1.Exec(`DROP TABLE other`)
	r.RequireRight()
	require.Len(t, r.Documents("other", ""), 1)
	s2.Exec(`DROP TABLE other`)
	r.RequireRight()
	requireNote(r, "table other is gone from every shard", "take it out of the file")
	r.Must("setup")
	r.Must("rebuild", "analytics")
	r.Must("verify")
}
