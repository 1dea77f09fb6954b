package assumptions_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestRowsThatMoveOutOfADefaultPartitionAreNeverDeletedFromTargets(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1,
		Schema: `CREATE TABLE visits (tenant int, id int, email text, PRIMARY KEY (tenant, id)) PARTITION BY RANGE (id);
			CREATE TABLE others PARTITION OF visits DEFAULT;
			INSERT INTO visits SELECT 1, n, 'user' || n FROM generate_series(1, 29) n`,
		Tables: `{visits: {shard_key: tenant}}`, Indexes: `{by_email: {table: visits, columns: [email]}}`,
	})
	r.Up()
	deletes := func() (count int) {
		r.RequireRight()
		for _, change := range r.Changes("visits") {
			if change.After == nil {
				count++
			}
		}
		return count
	}
	shard := r.Shards["s1"]
	shard.Exec(`DELETE FROM visits WHERE id = 28`)
	require.Equal(t, 1, deletes())

	// The partition is added in a subtransaction, as pg_partman does it, and one row does not come back.
	shard.Exec(`BEGIN; CREATE TEMPORARY TABLE moving ON COMMIT DROP AS SELECT * FROM visits WHERE id < 10 AND id <> 5;
		DELETE FROM others WHERE id < 10;
		SAVEPOINT adding; CREATE TABLE visits_0 PARTITION OF visits FOR VALUES FROM (0) TO (10); RELEASE adding;
		INSERT INTO visits TABLE moving; COMMIT`)
	require.Equal(t, 1, deletes())

	// Here the rows reach the new partition before it is attached, so the stream has no inserts at all.
	shard.Exec(`CREATE TABLE visits_1 (LIKE visits);
		WITH moved AS (DELETE FROM others WHERE id < 20 RETURNING *) INSERT INTO visits_1 TABLE moved;
		ALTER TABLE visits ATTACH PARTITION visits_1 FOR VALUES FROM (10) TO (20)`)
	require.Equal(t, 1, deletes())

	shard.Exec(`DELETE FROM visits WHERE id IN (1, 11, 21)`)
	require.Equal(t, 4, deletes())
}
