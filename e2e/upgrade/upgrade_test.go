//go:build long

package upgrade_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestTodaysProgramsTakeOverFromTheReleaseWithNoSetup(t *testing.T) {
	released, today := buildReleased(t), buildCurrent(t)
	t.Run("in the middle of its work", func(t *testing.T) { takeOverUnfinishedWork(newPipeline(t, released), today) })
	t.Run("with a move copied", func(t *testing.T) { takeOverMove(newPipeline(t, released), today, false) })
	t.Run("with a move cut over", func(t *testing.T) { takeOverMove(newPipeline(t, released), today, true) })
	t.Run("with a shard paused", func(t *testing.T) { takeOverPause(newPipeline(t, released), today) })
}

func takeOverUnfinishedWork(p *pipeline, today programs) {
	t, moved, subscribed := p.T, p.onS1[0], p.onS1[1]
	old := p.Up()
	p.write()
	p.startMove(moved)
	p.finishMove(moved)
	p.requireHealthy(old)
	claimed := p.claim(old, "ann@example.com", 101)
	require.Equal(t, http.StatusCreated, claimed.Status, claimed.Body)
	p.subscribe(subscribed)
	old.Stop()
	backfilled := p.leaveBacklogAndBackfill()
	p.write() // this round is only in the WAL
	stored := p.storage()

	p.use(today)
	// Commands and the API may be upgraded before capture is.
	api := p.Start("--roles", "api")
	require.Len(t, api.Lookup("merchants_by_email", "owner1@example.com", "rows=true").Matches, 1)
	p.requireFenced(moved)
	for _, shard := range p.Status().Shards {
		require.Len(t, shard.Backfills, 1, "%v", shard.Problems)
	}
	workers := p.Start()
	p.Wait()
	p.awaitTodaysFence("s1", moved, "s2")
	require.Less(t, workers.Metric("shardstream_backfill_rows_total"), float64(orders-backfilled/2),
		"the backfill goes on where it was")
	p.write()
	p.requireHealthy(api)
	require.Equal(t, claimed.Body, p.claim(api, "ann@example.com", 101).Body)
	require.Contains(t, p.claim(api, "ann@example.com", 102).Body, "urn:shardstream:reserved")
	require.Contains(t, p.claim(api, "owner1@example.com", 102).Body, "urn:shardstream:taken")
	require.Equal(t, 3*changesPerRound, p.subscribe(subscribed))
	require.ElementsMatch(t, stored, p.storage())

	p.Must("setup")
	p.Must("check")
	p.write()
	p.requireHealthy(api)
	p.requireFenced(moved)
	require.Equal(t, changesPerRound, p.subscribe(subscribed))
	require.ElementsMatch(t, stored, p.storage())

	// The upgraded pipeline takes what only today's file can say.
	p.EachShard(`CREATE TABLE comments (id int PRIMARY KEY); INSERT INTO comments VALUES (1), (2)`)
	p.Merge("tables", `"*": {shard_key: merchant_id}`)
	p.Merge("search.tables", `"*": {}`)
	p.Must("setup")
	p.startMove(subscribed)
	p.finishMove(subscribed)
	p.write()
	p.requireHealthy(api)
	require.Len(t, p.Documents("comments", ""), 4)
}

// leaveBacklogAndBackfill runs capture alone, and kills it in the middle of a backfill.
// It gives the rows that are done.
func (p *pipeline) leaveBacklogAndBackfill() (done int64) {
	p.Set("backfill", "{chunk_rows: 100, rows_per_second: 100}")
	capture := p.Start("--roles", "capture")
	p.write()
	p.Must("backfill", "--table", "orders", "--target", "search")
	rig.Until(p.T, "a part of the backfill is done", func() bool {
		done = 0
		for _, shard := range p.Status().Shards {
			for _, backfill := range shard.Backfills {
				done += backfill.Rows
			}
		}
		return done >= orders/6
	})
	capture.Kill()
	p.Set("backfill", "")
	p.requireBacklog()
	return done
}

// leaveBacklog runs capture alone, until a round of writes is in Kafka and the slots will not send it again.
func (p *pipeline) leaveBacklog() {
	capture := p.Start("--roles", "capture")
	p.write()
	for _, shard := range p.Shards {
		written := rig.Value[string](shard, `SELECT pg_current_wal_lsn()::text`)
		rig.Until(p.T, "the slot is past the writes", func() bool {
			return rig.Value[bool](shard, `SELECT confirmed_flush_lsn >= $1::pg_lsn FROM pg_replication_slots
				WHERE database = current_database()`, written)
		})
	}
	capture.Kill()
	p.requireBacklog()
}

// requireBacklog requires that every target has records waiting for it in Kafka.
func (p *pipeline) requireBacklog() {
	p.T.Helper()
	var behind []string
	for _, target := range p.Status().Targets {
		if target.Backlog > 0 {
			behind = append(behind, target.Name)
		}
	}
	require.ElementsMatch(p.T, []string{"gsi.g1", "gsi.g2", "search", "analytics"}, behind)
}

// takeOverMove upgrades with a claim held, a move open, and a backlog for the targets and for the move's copy.
func takeOverMove(p *pipeline, today programs, cutOver bool) {
	t, merchant := p.T, p.onS1[0]
	old := p.Up()
	claimed := p.claim(old, "ann@example.com", merchant)
	require.Equal(t, http.StatusCreated, claimed.Status, claimed.Body)
	p.startMove(merchant)
	if cutOver {
		p.switchWrites(merchant)
	}
	p.write()
	old.Kill()
	p.leaveBacklog()
	p.write() // this round is only in the WAL
	move, stored := p.MoveStatus(), p.storage()
	require.True(t, move.Open)

	p.use(today)
	process := p.Start()
	p.write()
	p.Wait()
	if cutOver {
		p.awaitTodaysFence("s1", merchant, "s2")
	} else {
		p.awaitTodaysFence("s2", merchant, "s1")
	}
	resumed := p.MoveStatus()
	resumed.Waiting = move.Waiting // the coordinator may be waiting for the copy to catch up
	require.Equal(t, move, resumed)
	require.ElementsMatch(t, stored, p.storage(), "nothing is copied or built again")
	p.finishMove(merchant)
	p.write()
	require.Contains(t, p.claim(process, "ann@example.com", 102).Body, "urn:shardstream:reserved")
	p.requireHealthy(process)
	p.requireFenced(merchant)
	const count = `SELECT count(*) FROM orders WHERE merchant_id = $1`
	require.Equal(t, orders/merchants, rig.Value[int](p.Shards["s2"], count, merchant))
}

func takeOverPause(p *pipeline, today programs) {
	old := p.Up()
	p.Must("shard", "pause", "s2")
	old.Stop()
	p.write()

	p.use(today)
	process := p.Start()
	p.Must("shard", "resume", "s2")
	p.requireHealthy(process)
}
