//go:build long

package shapes_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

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
