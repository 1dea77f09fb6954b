package clickhouse

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

const january, february = "2027-01-05 00:00:00+00", "2027-02-05 00:00:00+00"

var byTime = config.AnalyticsTable{OrderBy: []string{"created_at"}, PartitionBy: "toYYYYMM(created_at)"}

// newUnmerged has a table in which every version stays, so that the view alone must hide the old ones.
func newUnmerged(t *testing.T, settings config.AnalyticsTable) *fixture {
	f := newFixture(t, settings,
		shapeOf(t, id, col("created_at", typeOf("timestamptz")), col("status", typeOf("text"))))
	ask(t, "SYSTEM STOP MERGES "+f.storage())
	return f
}

func TestAFilterNeverFindsAnOldVersion(t *testing.T) {
	t.Parallel()
	for _, settings := range []config.AnalyticsTable{{}, byTime, {PartitionBy: byTime.PartitionBy}} {
		f := newUnmerged(t, settings)
		f.apply(f.created(1, "1", january, "new"))
		f.apply(sinktest.Change(f.shape, 2, text("1", january, "new"), text("1", february, "paid")))
		require.Empty(t, f.rows("id", "WHERE status = 'new'"))
		require.Empty(t, f.rows("id", "WHERE created_at < '2027-02-01'"))
		require.Equal(t, []string{"1\tpaid"}, f.rows("id, status"))
	}
}

func TestRowsThatMoveEndRightWhateverTheBatchesAndTheirOrder(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	f := newUnmerged(t, byTime)
	times := []string{january, february, null, "infinity", "9999-12-31 00:00:00+00"}
	var log []*sink.Change
	rows, live := map[int]schema.Tuple{}, map[int]*sink.Change{}
	for version := range int64(400) {
		key := random.IntN(40)
		after := text(fmt.Sprint(key), times[random.IntN(len(times))], fmt.Sprint(random.IntN(2)))
		if rows[key] != nil && random.IntN(4) == 0 {
			after = nil
		}
		live[key], rows[key] = sinktest.Change(f.shape, version, rows[key], after), after
		live[key].Reloading = version/100%2 == 1
		log = append(log, live[key])
	}
	var batches [][]*sink.Change
	for _, size := range []int{400, 130, 47} {
		batches = slices.AppendSeq(batches, slices.Chunk(log, size))
	}
	random.Shuffle(len(batches), func(i, j int) { batches[i], batches[j] = batches[j], batches[i] })
	for _, batch := range batches {
		f.apply(batch...)
	}
	var expected []*sink.Change
	for _, change := range live {
		if change.After != nil {
			expected = append(expected, change)
		}
	}
	f.requireAudited(expected...)
	require.Equal(t, []string{fmt.Sprint(len(expected))}, f.rows("count()"))
}

func TestAStaleWriterCannotFillASortKeyThatARowOnlyPassedThrough(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, byTime)
	log := []*sink.Change{
		f.created(1, "1", null, "x"),
		sinktest.Change(f.shape, 2, text("1", null, "x"), text("1", january, "x")),
		f.reread(3, "1", february, "x"),
	}
	f.apply(log...)
	f.apply(log[0])
	f.apply(log[1])
	f.requireAudited(log[2])
}

func TestABackfilledRowThatHasMovedIsNeverCountedTwice(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, byTime)
	f.apply(f.created(1, "1", january, "a"), f.created(2, "2", null, "b"), f.created(3, "3", january, "c"),
		f.created(4, "4", january, "gone"))
	reloaded := []*sink.Change{
		f.reread(11, "1", february, "a"), f.reread(12, "2", january, "b"), f.reread(13, "3", january, "c"),
	}
	f.apply(reloaded...)
	require.Equal(t, []string{"1", "2", "3", "4"}, f.rows("id"))
	f.applySweeps(sink.Sweep{Below: 10, Source: "a"})
	f.requireAudited(reloaded...)
}

func TestARowThatMovesBackDuringABackfillStays(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, byTime)
	f.apply(f.created(1, "1", january, "a"))
	f.apply(sinktest.Change(f.shape, 2, text("1", january, "a"), text("1", february, "a")))
	back := sinktest.Change(f.shape, 3, text("1", february, "a"), text("1", january, "a"))
	back.Reloading = true
	f.apply(back)
	require.Equal(t, []string{"0"},
		ask(t, "SELECT _deleted FROM "+f.stored()+" WHERE _version = 3 AND toMonth(created_at) = 1"))
	f.requireAudited(back)
}

func TestAHotRowDisplacesEachOlderVersionAtMostOnce(t *testing.T) {
	t.Parallel()
	const updates = 100
	f := newUnmerged(t, byTime)
	f.apply(f.created(0, "0", january, "stale"))
	var changes []*sink.Change
	for n := range int64(updates) {
		update := sinktest.Change(f.shape, 1+n, text("0", february, fmt.Sprint(n)),
			text("0", february, fmt.Sprint(n+1)))
		update.Reloading = true
		changes = append(changes, update, f.created(1000+n, fmt.Sprint(1+n), january, ""),
			f.created(2000+n, fmt.Sprint(-1-n), january, ""))
	}
	f.apply(changes...)
	require.Equal(t, []string{"1"}, ask(t, "SELECT count() FROM "+f.stored()+" WHERE _deleted"))
	require.Equal(t, []string{fmt.Sprint(updates)}, f.rows("status", "WHERE id = 0"))
}

func TestAFirstLoadLeavesARowThatHasMovedToItsSweep(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, byTime)
	f.apply(f.created(1, "1", january, "a"))
	moved := f.reread(11, "1", february, "a")
	moved.FirstLoad = true
	f.apply(moved)
	require.Equal(t, []string{"1", "11"}, f.versions())
	f.applySweeps(sink.Sweep{Below: 10, Source: "a"})
	f.requireAudited(moved)
}

func TestABackfilledRowDisplacesAnOlderVersionInItsOwnBatch(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, byTime)
	moved := f.reread(2, "1", february, "a")
	f.apply(f.created(1, "1", january, "a"), moved)
	f.requireAudited(moved)
}

// Inserts outnumber the rest, so the replaced versions are left in the table's only part.
func TestVersionsInOnePartAreHiddenBeforeAndAfterAPurge(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id, col("status", typeOf("text"))))
	paid, untouched := sinktest.Change(f.shape, 4, text("1", "new"), text("1", "paid")), f.created(3, "3", "new")
	f.apply(f.created(1, "1", "new"), f.created(2, "2", "new"), untouched, paid, f.deleted(5, "2", "new"))
	require.Equal(t, []string{"5"}, ask(t, "SELECT count() FROM "+f.stored()))
	require.Equal(t, []string{"1\tpaid", "3\tnew"}, f.rows("*"))
	f.checkpoint(6, &checkpoint.Source{})
	require.NoError(t, f.purge(t.Context(), time.Time{}, f.view))
	require.Equal(t, []string{"2"}, ask(t, "SELECT count() FROM "+f.stored()))
	f.requireAudited(paid, untouched)
}

func TestTombstonesHoldKeysOnly(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, byTime)
	f.apply(f.created(1, "1", january, "secret"), f.created(2, "2", january, "secret"),
		f.created(3, "3", january, "secret"), f.created(4, "4", january, "secret"))
	f.apply(f.deleted(5, "1", january, "secret"), sinktest.Change(f.shape, 6, text("2", january, "secret"),
		text("2", february, "x")), f.reread(7, "3", null, "x"))
	f.applySweeps(sink.Sweep{Below: 5})
	require.Equal(t, []string{"4\t0"}, ask(t, "SELECT count(), count(status) FROM "+f.stored()+" WHERE _deleted"))
}

func TestABatchOfUpdatesStoresOnlyARowsLastAndNoneThatChangesNothingStored(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, config.AnalyticsTable{Columns: []string{"status"}})
	unseen := func(version int64) *sink.Change {
		return sinktest.Change(f.shape, version, text("1", january, "paid"), text("1", february, "paid"))
	}
	set := func(version int64, from, to string) *sink.Change {
		return sinktest.Change(f.shape, version, text("1", january, from), text("1", january, to))
	}
	f.apply(f.created(0, "1", january, "new"), set(1, "new", "due"), set(2, "due", "paid"), unseen(3))
	f.apply(unseen(4))
	reloading := unseen(5)
	reloading.Reloading = true
	f.apply(reloading)
	require.Equal(t, []string{"2", "5"}, ask(t, "SELECT _version FROM "+f.stored()+" ORDER BY 1"))
	require.Equal(t, []string{"1\tpaid"}, f.rows("*"))
}

func TestSweepsOfManyPartitionsAndScopesAreOneInsert(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, config.AnalyticsTable{})
	var changes []*sink.Change
	for i := range 8 {
		change := f.created(5, fmt.Sprint(i), january, "x")
		change.Partition, change.Source = i%4, []string{"a", "b"}[i/4]
		changes = append(changes, change)
	}
	f.apply(changes...)
	f.applySweeps(sink.Sweep{Partition: 0, Below: 6, Source: "a"}, sink.Sweep{Partition: 1, Below: 5, Source: "a"},
		sink.Sweep{Partition: 2, Below: 9, Keys: []string{"6", "7"}}, sink.Sweep{Partition: 3, Below: 7, Source: "b"})
	require.Equal(t, []string{"1", "2", "3", "4", "5"}, f.rows("id"))
	require.Equal(t, []string{"2"}, ask(t, "SELECT uniqExact(_part) FROM "+f.stored()))
}
