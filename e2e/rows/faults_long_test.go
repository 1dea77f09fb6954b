//go:build long

package rows_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

func TestStoppedTargetHoldsUpNoOtherAndCatchesUpAlone(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: itemsSchema, Tables: itemsTable,
		Indexes: `{by_email: {table: items, columns: [email]}}`,
	})
	outages := p.withTargetsThatCanStop(`{items: {columns: [email]}}`)
	// Each round of updates is 8 MB of records, and little work for the targets, which do not store the note.
	const rows, roundBytes = 100, 8 << 20
	p.s1.Exec(`INSERT INTO items SELECT n, n, '', repeat('x', $2::int) FROM generate_series(1, $1::int) n`,
		rows, roundBytes/rows/2)
	process := p.Up()
	// Search may ask for the keys of a request that the outage cut off.
	backfills := func() int {
		return rig.Value[int](p.s1, `SELECT count(*) FROM `+p.own("backfills")+` WHERE keys IS NULL`)
	}
	loads := backfills()

	for _, o := range outages {
		// Rounds come in fives, so that the other targets' refresh intervals are not paid for each.
		var round int
		var slowest time.Duration
		requireOthersFresh := func() {
			var email string
			for range 5 {
				round++
				email = fmt.Sprint(o.target, round)
				p.s1.Exec(`UPDATE items SET email = $1`, email)
			}
			written := time.Now()
			rig.Until(t, "the other targets have "+email, func() bool {
				answer := process.Lookup("by_email", email)
				return answer.Complete && len(answer.Matches) == rows && o.otherHas(email) == rows
			})
			slowest = max(slowest, time.Since(written))
		}
		o.stop()
		stopped := time.Now()
		requireOthersFresh()
		requireOthersFresh()
		before, most := process.Memory(), 0
		for round < 30 || time.Since(stopped) < rig.Scale(0, time.Minute) {
			requireOthersFresh()
			most = max(most, process.Memory())
		}
		require.Less(t, most-before, rig.MemoryBound(100<<20), "memory has grown with the backlog")

		o.start()
		started := time.Now()
		p.RequireRight()
		t.Logf("%s stopped: backlog %d MB, memory from %d to at most %d MB, others at most %v behind, caught up in %v",
			o.target, round*roundBytes>>20, before>>20, most>>20, slowest, time.Since(started))
	}
	require.Equal(t, loads, backfills(), "Kafka alone has brought them up to date")
}

func TestFirstLoadUnderWritesResumesAfterKillsAndEveryTargetIsRight(t *testing.T) {
	// At full size the search server needs most of the machine to catch up in time.
	if rig.Scale(true, false) {
		t.Parallel()
	}
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	orders := rig.Scale(8000, 200_000)
	p := newPipeline(t, rig.Options{Tables: `{merchants: {shard_key: merchant_id}, orders: {shard_key: merchant_id}}`}).
		onEveryTarget()
	s := p.FillShop(20, orders)
	p.Must("setup")
	for _, shard := range p.Shards {
		shard.Reconnect(shard.URL + "&statement_timeout=0&idle_in_transaction_session_timeout=0")
		shard.Exec(`ALTER ROLE CURRENT_USER SET statement_timeout = '1ms';
			ALTER ROLE CURRENT_USER SET idle_in_transaction_session_timeout = '1ms'`)
	}
	s.Shards["s1"], s.Shards["s2"] = p.s1.Pool, p.s2.Pool
	stopWriting := p.Write(s, &shop.Load{
		Clients: 8, PerSecond: rig.Scale(100.0, 400.0), Orders: orders / 16, Seed: seed,
	})

	readFromS1 := func() []rig.Change {
		reads := slices.DeleteFunc(p.reads("orders"), func(c rig.Change) bool { return c.Source.Shard != "s1" })
		slices.SortStableFunc(reads, func(a, b rig.Change) int { return a.Time.Compare(b.Time) })
		return reads
	}
	p.Set("backfill.rows_per_second", "%d", orders/16)
	process := p.Start()
	rig.Until(t, "some orders are copied", func() bool { return p.copied(p.s1) > orders/16 })
	process.Kill()
	require.Positive(t, p.copied(p.s1), "the load is still open")
	early := readFromS1()
	p.s1.Exec(`DELETE FROM orders WHERE merchant_id = $1::text::int AND order_id = $2::text::int`,
		fmt.Sprint(early[0].After["merchant_id"]), fmt.Sprint(early[0].After["order_id"]))

	p.Set("backfill", "")
	for range rig.Scale(1, 5) {
		process = p.Start()
		process.AwaitLog(`"consuming"`)
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		process.Kill()
	}
	p.Start()
	p.Wait()
	stopWriting()
	started := time.Now()
	p.RequireRight()
	t.Logf("the last wait and the comparison took %v", time.Since(started))

	kept := slices.DeleteFunc(readFromS1(), func(c rig.Change) bool {
		return !reflect.DeepEqual(c.After, early[1].After)
	})
	require.Len(t, kept, 1, "a row copied before the kill is not copied again")
}
