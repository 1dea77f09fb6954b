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
