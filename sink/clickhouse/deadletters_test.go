package clickhouse

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestARejectedRowIsADeadLetterUntilItIsStoredDeletedOrSwept(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{Types: map[string]string{"n": "UInt8", "s": "LowCardinality(String)"}},
		shapeOf(t, id, col("s", typeOf("text")), col("tags", typeOf("int4[]")), col("n", typeOf("int4"))))
	row := func(key, n string) []string { return []string{key, "s", "{1}", n} }
	f.apply(f.created(1, row("1", "1")...))
	kept := f.created(6, row("5", "5")...)
	f.apply(sinktest.Change(f.shape, 2, text(row("1", "1")...), text(row("1", "31337")...)),
		f.created(3, row("2", "-1")...), f.created(4, row("3", "256")...), f.created(5, row("4", "256")...), kept)
	f.requireAudited(kept)

	deadLetters, total, err := open(t, f.cfg).DeadLetters(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, 4, total)
	require.Equal(t, []managed.DeadLetter{
		{Table: "t", Source: "a", ShardKey: "1", Identity: "1", Reason: deadLetters[0].Reason, At: deadLetters[0].At},
	}, deadLetters)
	require.Contains(t, deadLetters[0].Reason, `column "n"`)
	require.NotContains(t, deadLetters[0].Reason, "31337")

	f.apply(f.reread(11, row("1", "2")...), f.deleted(12, row("2", "-1")...), f.reread(13, row("3", "256")...))
	f.apply(f.created(7, row("6", "256")...))
	require.ElementsMatch(t, []string{"3", "4", "6"}, f.deadLetters())
	f.applySweeps(sink.Sweep{Below: 10, Source: "a", Regions: schema.Regions{{{
		Columns: []schema.BoundColumn{{Name: id.Name, Type: id.Type.Name}}, From: []string{"6"},
	}}}})
	require.ElementsMatch(t, []string{"3", "4"}, f.deadLetters())
	f.applySweeps(sink.Sweep{Below: 10, Source: "a"})
	require.Equal(t, []string{"3"}, f.deadLetters())
	require.Equal(t, []string{"1\t2"}, f.rows("id, n"))

	require.NoError(t, managed.Run(t.Context(), f.Drop(f.view)))
	require.Empty(t, f.deadLetters())
}

func TestAKeyThatDoesNotFitNeverTouchesAnotherRow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, col("until", typeOf("date")), col("n", id.Type)))
	f.apply(f.created(1, "2299-12-31", "1"), f.created(2, "9999-12-31", "2"), f.created(3, "infinity", "3"))
	f.apply(f.deleted(4, "infinity", "3"))
	require.Equal(t, []string{"2299-12-31\t1"}, f.rows("*"))
	require.Equal(t, []string{"9999-12-31"}, f.deadLetters())
}

func TestARowLeavesItsSortKeyForOneThatDoesNotFitThoughBothAreStoredAlike(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{OrderBy: []string{"day"}, Types: map[string]string{"day": "Date"}},
		shapeOf(t, id, col("day", typeOf("date"))))
	f.apply(f.created(1, "1", "2149-06-06"), f.created(2, "2", "2149-06-06"))
	f.apply(sinktest.Change(f.shape, 3, text("1", "2149-06-06"), text("1", "infinity")))
	require.Equal(t, []string{"2"}, f.rows("id"))
	require.Equal(t, []string{"1"}, f.deadLetters())
}

func TestARowThatTheServerRejectsStopsNoOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{PartitionBy: "toDate(assumeNotNull(day))"},
		shapeOf(t, id, col("day", typeOf("text"))))
	f.apply(f.created(1, "1", "2027-01-01"))
	f.apply(f.created(2, "2", "2027-01-01"), sinktest.Change(f.shape, 3, text("1", "2027-01-01"), text("1", "secret")),
		f.created(4, "3", "2027-01-02"))
	require.Equal(t, []string{"2", "3"}, f.rows("id"))
	deadLetters, _, err := f.DeadLetters(t.Context(), 10)
	require.NoError(t, err)
	require.Len(t, deadLetters, 1)
	require.NotContains(t, fmt.Sprint(deadLetters), "secret")

	f.apply(f.deleted(5, "1", "secret"))
	require.Empty(t, f.deadLetters())
}

func TestARowThatIsMendedWithinItsBatchLeavesNoDeadLetter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{Types: map[string]string{"n": "UInt8"}},
		shapeOf(t, id, col("n", typeOf("int4"))))
	mended := sinktest.Change(f.shape, 3, text("1", "256"), text("1", "1"))
	f.apply(f.created(1, "1", "256"), f.created(2, "2", "256"), mended)
	require.Equal(t, []string{"2"}, f.deadLetters())
	f.requireAudited(mended)
}

func TestHalvingALargeBlockKeepsEveryOtherRowsValues(t *testing.T) {
	t.Parallel()
	const rows, bad = 3000, 1234
	f := newFixture(t, config.AnalyticsTable{PartitionBy: "toDate(assumeNotNull(day))"},
		shapeOf(t, id, col("day", typeOf("text")), col("note", typeOf("text")), col("tags", typeOf("text[]"))))
	var changes []*sink.Change
	for i := range rows {
		day, tags := "2027-01-01", []string{"{}", "{NULL}", fmt.Sprintf("{a%d,b}", i)}[i%3]
		if i == bad {
			day = "never"
		}
		changes = append(changes, f.created(int64(i), fmt.Sprint(i), day, strings.Repeat(`"n`, i%150), tags))
	}
	f.apply(changes...)
	require.Equal(t, []string{fmt.Sprint(bad)}, f.deadLetters())
	f.requireAudited(slices.Delete(changes, bad, bad+1)...)
}

func TestTheVersionsOfARejectedRowAreNotTriedOneByOne(t *testing.T) {
	t.Parallel()
	const updates = 100
	f := newFixture(t, config.AnalyticsTable{PartitionBy: "toDate(assumeNotNull(day))"},
		shapeOf(t, id, col("day", typeOf("text")), col("n", id.Type)))
	var changes []*sink.Change
	for n := range int64(2 * updates) {
		changes = append(changes, f.created(n, fmt.Sprint(1+n), "2027-01-01", "0"))
	}
	for n := range int64(updates) {
		changes = append(changes,
			sinktest.Change(f.shape, 1000+n, text("0", "never", fmt.Sprint(n)), text("0", "never", fmt.Sprint(n+1))))
	}
	p := f.batch(changes...).Work[0].Pack.(*pack)
	require.NoError(t, p.insert(t.Context()))
	require.Equal(t, 1, p.rejected.reasons.rows)
	f.requireAudited(changes[:2*updates]...)
}
