package lookup_test

import (
	"fmt"
	"slices"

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
