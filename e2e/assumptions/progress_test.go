package assumptions_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema"
)

// lookupAfterWrites looks a key up with a token for all that s1 has committed, and requires exactly one match.
func lookupAfterWrites(r *rig.Rig, api *rig.Process, index, key string) rig.Match {
	r.T.Helper()
	token := "after=s1:" + rig.Value[string](r.Shards["s1"], `SELECT pg_current_wal_insert_lsn()::text`)
	answer := api.Lookup(index, key, token, "timeout=1m")
	require.Equal(r.T, http.StatusOK, answer.Status, answer.Body)
	require.Len(r.T, answer.Matches, 1, "%s: %s", key, answer.Body)
	return answer.Matches[0]
}

func TestATokenIsAsGoodJustAfterDDLAsAtAnyOtherTime(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1,
		Schema: `CREATE TABLE u (k int, id int, email text, note text, PRIMARY KEY (k, id));
			CREATE TABLE parts (LIKE u INCLUDING ALL) PARTITION BY LIST (k)`,
		Tables: `{u: {shard_key: k}, parts: {shard_key: k}}`,
		Indexes: `{by_email: {table: u, columns: [email], include: [note]},
			in_parts: {table: parts, columns: [email]}}`,
	})
	s1 := r.Shards["s1"]
	r.Must("setup")
	api, capture := r.Start("--roles", "gsi,api"), r.Start("--roles", "capture")
	r.Wait()
	swap := func(id int) {
		s1.Exec(fmt.Sprintf(`CREATE TABLE fresh (LIKE u INCLUDING ALL); INSERT INTO fresh SELECT * FROM u;
			ALTER TABLE u RENAME TO old_%d; ALTER TABLE fresh RENAME TO u`, id))
		s1.Exec(`INSERT INTO u VALUES (1, $1, $2)`, id, fmt.Sprint("u", id))
	}

	swap(1)
	lookupAfterWrites(r, api, "by_email", "u1")
	s1.Exec(`CREATE TABLE part_1 (LIKE u INCLUDING ALL); INSERT INTO part_1 VALUES (1, 1, 'attached');
		ALTER TABLE parts ATTACH PARTITION part_1 FOR VALUES IN (1)`)
	lookupAfterWrites(r, api, "in_parts", "attached")
	s1.Exec(`ALTER TABLE u ALTER email TYPE text USING upper(email)`)
	lookupAfterWrites(r, api, "by_email", "U1")
	s1.Exec(`ALTER TABLE u DROP note, ADD note text DEFAULT 'filled'`)
	require.Equal(t, "filled", lookupAfterWrites(r, api, "by_email", "U1").Include["note"])

	t.Log("A new reader finds the swap when it connects, so its gap comes later in the WAL than the waiting requests")
	capture.Stop()
	swap(2)
	token := "after=s1:" + rig.Value[string](s1, `SELECT pg_current_wal_insert_lsn()::text`)
	require.Equal(t, http.StatusGatewayTimeout, api.Lookup("by_email", "u2", token, "timeout=200ms").Status)
	r.Start("--roles", "capture")
	lookupAfterWrites(r, api, "by_email", "u2")
	passed := map[int]bool{}
	for _, record := range r.Records() {
		position, control := positionAndControl(t, record)
		passed[record.Partition] = passed[record.Partition] ||
			control.Progress != nil && position.Commit >= parseLSN(t, token[len("after=s1:"):])
		require.False(t, passed[record.Partition] && control.Gap != nil, "a gap follows the progress that passes it")
	}
}

func parseLSN(t *testing.T, text string) schema.LSN {
	t.Helper()
	lsn, err := schema.ParseLSN(text)
	require.NoError(t, err)
	return lsn
}

func positionAndControl(t *testing.T, record rig.Record) (position schema.Position, control schema.Control) {
	t.Helper()
	_, position, err := schema.ParsePosition([]byte(record.Header["position"]))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(cmp.Or(record.Header["control"], "{}")), &control))
	return position, control
}

func TestProgressGoesOnWhileTheCatalogueNeverStopsChanging(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1,
		Schema: `CREATE TABLE u (k int, id int, email text, PRIMARY KEY (k, id));
			CREATE TABLE migrated (LIKE u INCLUDING ALL)`,
		Tables: `{u: {shard_key: k}, migrated: {shard_key: k}}`, Indexes: `{by_email: {table: u, columns: [email]}}`,
	})
	s1, api := r.Shards["s1"], r.Up()
	ctx, stop := context.WithCancel(t.Context())
	var migration sync.WaitGroup
	defer migration.Wait()
	defer stop()
	migration.Go(func() {
		for ctx.Err() == nil {
			s1.Exec(`ALTER TABLE migrated ALTER email SET NOT NULL; ALTER TABLE migrated ALTER email DROP NOT NULL`)
		}
	})
	for id := range 5 {
		s1.Exec(`INSERT INTO u VALUES (1, $1, $2)`, id, fmt.Sprint("u", id))
		lookupAfterWrites(r, api, "by_email", fmt.Sprint("u", id))
	}
}
