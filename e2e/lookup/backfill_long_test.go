//go:build long

package lookup_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestLargeBackfillsLeaveAServingIndexFresh(t *testing.T) {
	rows := rig.Scale(400_000, 4_000_000)
	r := people(t, byEmail+`, by_name: {table: people, columns: [name]}`, rig.Options{Stores: 1})
	r.Set("audit.rows_per_second", "0")
	r.WithAnalytics(nil, `{people: {}}`)
	fillPeople(r, rows)
	api := r.Up()
	entries := func() int {
		return rig.Value[int](r.Stores["g1"],
			`SELECT count(*) FROM `+r.EntriesTable("g1", "by_email")+` WHERE entry <> ''`)
	}
	// The sweep has to remove as many entries as a quarter of the rows.
	r.Stores["g1"].Exec(`INSERT INTO ` + r.EntriesTable("g1", "by_email") +
		` (version, part, source, key, id, shard_key, entry) SELECT version, part, source, 'gone' || key, id, shard_key,
		entry FROM ` + r.EntriesTable("g1", "by_email") + ` WHERE entry <> '' AND hashtext(key) % 4 = 0`)
	require.Greater(t, entries(), rows)

	for _, command := range [][]string{{"backfill"}, {"backfill", "--target", "analytics"}, {"rebuild", "gsi"}} {
		prober := api.Probe("by_email")
		r.Must(command...)
		r.Wait()
		prober.RequireAllOK()
		require.Equal(t, rows, entries(), command)
	}
}

func TestBackfillsGoOnWithoutADeadStore(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{})
	g2 := behindProxy(r, "gsi.stores.g2", r.Stores["g2"])
	fillPeople(r, 50_000)
	process := r.Up()

	g2.Refuse()
	r.Must("backfill")
	awaitWaitingBackfills(r, "gsi.g2")
	process.AwaitLog("backfills go on without it")
	rig.Until(t, "the backfills end", func() bool {
		shards := r.Status().Shards
		return len(shards[0].Backfills)+len(shards[1].Backfills) == 0
	})
	g2.Restore()
	r.RequireRight()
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
