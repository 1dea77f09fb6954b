package elastic

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestRejectedRowBecomesADeadLetterWithoutValuesAndLosesItsDocument(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, numbersOnly)
	f.write(f.put("1", "1", "10"), f.put("1", "2", "20"))
	bad := f.put("1", "1", "s3cret")
	f.write(bad)
	f.write(bad)
	f.expect(everything, "1:2")

	f.Target = f.open(serverURL(t))
	l := f.expectDeadLetters("1:1")[0]
	require.Equal(t, []string{"notes", "a", "1"}, []string{l.Table, l.Source, l.ShardKey})
	require.Contains(t, l.Reason, `column "note" does not fit its mapping`)
	require.WithinDuration(t, time.Now(), l.At, time.Minute)
	require.NotContains(t, string(must(t, "GET", "/"+f.names.deadLetters()+"/_search", "")), "s3cret")
}

func TestDeadLetterClearsWhenItsRowIsStoredDeletedOrSwept(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, numbersOnly)
	apply := func(target *Target, revision int64, sweeps []sink.Sweep, changes ...*sink.Change) {
		work := &sink.Work{View: f.view, Changes: changes, Sweeps: sweeps}
		require.NoError(t, target.Apply(t.Context(), &sink.Batch{
			Work: []*sink.Work{work}, Checkpoints: []sink.Checkpoint{{Revision: revision}},
		}))
	}
	apply(f.Target, 1, nil, f.put("1", "1", "x"))
	apply(f.Target, 2, nil, f.put("1", "1", "1"))
	f.expectDeadLetters()

	// These come from a writer that had the partition for a while.
	apply(f.open(serverURL(t)), 3, nil, f.put("1", "2", "x"), f.put("1", "3", "x"), f.put("2", "4", "x"),
		f.put("3", "5", "x"))
	f.expectDeadLetters("1:2", "1:3", "2:4", "3:5")
	stored, deleted := f.put("1", "2", "2"), f.del("1", "3", "x")
	apply(f.Target, 4, []sink.Sweep{
		{Below: f.version, Source: "a", Keys: []string{"2"}}, {Below: f.version, Source: "b"},
	}, stored, deleted)
	f.expectDeadLetters("3:5")
	f.expect(everything, "1:1", "1:2")

	apply(f.Target, 5, nil, f.put("1", "6", "x"))
	apply(f.Target, 6, []sink.Sweep{{Below: f.version + 1, Regions: schema.Regions{{{
		Columns: []schema.BoundColumn{{Name: "id", Type: "int8", Place: 1}}, From: []string{"2"}, To: []string{"6"},
	}}}}})
	f.expectDeadLetters("1:6")
	f.expect(everything, "1:1")
}

func TestReplayNeitherRevivesNorClearsADeadLetterOutOfTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, numbersOnly)
	earlier := []*sink.Change{f.put("1", "1", "x"), f.put("1", "2", "2")}
	f.write(f.put("1", "1", "1"), f.put("1", "2", "x"))
	f.write(earlier...)
	f.expect(everything, "1:1")
	f.expectDeadLetters("1:2")
}

func TestRowRejectedByTwoGenerationsIsListedOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, numbersOnly)
	next := f.nextGeneration()
	var rows []*sink.Change
	for i := range 5 {
		rows = append(rows, f.put("1", strconv.Itoa(i), "x"))
	}
	f.write(rows...)
	require.NoError(t, f.Apply(t.Context(), sinktest.Batch(next, rows[:2]...)))
	f.expectDeadLetters("1:0", "1:1", "1:2", "1:3", "1:4")
	for _, limit := range []int{0, 2} {
		deadLetters, total, err := f.DeadLetters(t.Context(), limit)
		require.NoError(t, err)
		require.Equal(t, []int{limit, 5}, []int{len(deadLetters), total})
	}

	f.run(f.Drop(f.view))
	f.expectDeadLetters("1:0", "1:1")
	require.Len(t, hitsOf(t, must(t, "GET", "/"+f.names.deadLetters()+"/_search", "")), 2)
}

func TestDocumentBeyondTheServersLimitIsADeadLetter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	f.Target = f.open(serverURL(t))
	f.write(f.put("1", "1", "small"))
	f.write(f.put("1", "0", "before"), f.put("1", "1", strings.Repeat("x", 101<<20)),
		f.put("1", "2", strings.Repeat("three megabytes ", 200_000)))
	f.expect(everything, "1:0", "1:2")
	require.Contains(t, f.expectDeadLetters("1:1")[0].Reason, "larger than the server takes")
}
