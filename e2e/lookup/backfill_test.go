package lookup_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// fillPeople gives each of two shards half of some rows.
func fillPeople(r *rig.Rig, rows int) {
	for parity := range 2 {
		r.Shards[shardOf(parity)].Exec(`INSERT INTO people (tenant, id, email, name)
			SELECT n % 1000, n, 'user' || n || '@example.com', md5(n::text) FROM generate_series($1::int, $2 - 1, 2) n`,
			parity, rows)
	}
}

// slowDown makes a store write only so many entries of by_email a second.
func slowDown(r *rig.Rig, store string, rate int) {
	r.Stores[store].Exec(fmt.Sprintf(`
		CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_sleep(count(*) / %d.0) FROM written; RETURN NULL; END';
		CREATE TRIGGER slow AFTER UPDATE ON %s REFERENCING NEW TABLE AS written EXECUTE FUNCTION slow()`,
		rate, r.EntriesTable(store, "by_email")))
}

// awaitWaitingBackfills returns how many rows the shards have published, once all their backfills wait for a store.
func awaitWaitingBackfills(r *rig.Rig, target string) (rows int64) {
	rig.Until(r.T, "the backfills wait for "+target, func() bool {
		rows = 0
		for _, shard := range r.Status().Shards {
			if len(shard.Backfills) == 0 || !slices.Equal(shard.Backfills[0].WaitsFor, []string{target}) {
				return false
			}
			rows += shard.Backfills[0].Rows
		}
		return true
	})
	return rows
}

func TestABackfillNeverGetsFarAheadOfASlowStore(t *testing.T) {
	t.Parallel()
	// Read at full speed, these rows would put the store 15 s behind.
	const rows, rate = 45_000, 3000
	r := people(t, byEmail, rig.Options{Stores: 1})
	fillPeople(r, rows)
	api := r.Up()
	slowDown(r, "g1", rate)

	prober := api.Probe("by_email")
	r.Must("backfill")
	r.Wait()
	prober.RequireAllOK()

	release := holdBack(r, "g1")
	r.Must("backfill")
	require.Less(t, awaitWaitingBackfills(r, "gsi.g1"), int64(rows/2))
	require.Equal(t, 2, strings.Count(r.Try("status").Stdout, "waits for gsi.g1"))
	release()
	r.Stores["g1"].Exec(`DROP FUNCTION slow CASCADE`)
	r.RequireRight()
}
