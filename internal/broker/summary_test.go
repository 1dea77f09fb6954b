package broker

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// writeBeats fills the state topic as a week of heartbeats does when nothing compacts it.
func writeBeats(t *testing.T, c *Client, source string, from, to int) {
	for from <= to {
		batch := NewBatch()
		for ; from <= to && batch.Size() < MaxBatchBytes-100; from++ {
			batch.Append([]byte(sourcePrefix+source+":1"), fmt.Appendf(nil, `{"era":1,"beat":%d}`, from), &Headers{})
		}
		require.NoError(t, c.Produce(t.Context(), c.State, map[int]*Batch{0: batch}))
	}
}

func TestReadingTheStateDoesNotGrowWithItsTopic(t *testing.T) {
	t.Parallel()
	c, ctx := setUp(t, newClient(t, "zstd")), t.Context()
	requireShortRead := func(busyBeat int64) {
		t.Helper()
		_, unread, err := c.lastSummary(ctx)
		require.NoError(t, err)
		require.Less(t, unread.Next-unread.First, int64(summaryEvery))
		state, err := c.ReadState(ctx)
		require.NoError(t, err)
		require.Equal(t, 2, state.Partitions)
		require.Equal(t, History{Era: 3, Removed: true, Written: 1}, state.Sources["silent"])
		require.Equal(t, busyBeat, state.Sources["busy"].Beat)
	}
	require.NoError(t, c.PinPartitions(ctx, 2))
	require.NoError(t, c.WriteHistory(ctx, "silent", History{Era: 3, Removed: true, Written: 1}))
	writeBeats(t, c, "busy", 1, 60_000)
	require.NoError(t, c.SummarizeState(ctx))
	requireShortRead(60_000)

	// Late writes of a replaced reader take back nothing that the summary has.
	writeBeats(t, c, "silent", 1, 2000)
	for beat := range int64(summaryEvery) {
		require.NoError(t, c.WriteHistory(ctx, "busy", History{Era: 1, Beat: 60_001 + beat}))
		require.NoError(t, c.SummarizeState(ctx))
	}
	requireShortRead(60_000 + summaryEvery)
}

func TestTheLastMatchIsFoundAmongTheRecordsOfAPeriod(t *testing.T) {
	t.Parallel()
	c, ctx := setUp(t, newClient(t, "none")), t.Context()
	// write returns a time after its records, and not after any later one.
	write := func(key string, count int) time.Time {
		batch := NewBatch()
		for range count {
			batch.Append([]byte(key), nil, &Headers{})
		}
		require.NoError(t, c.Produce(ctx, c.Changes, map[int]*Batch{1: batch}))
		after := time.UnixMilli(time.Now().UnixMilli() + 1)
		time.Sleep(time.Until(after))
		return after
	}
	from := write("ours", 1)
	write("ours", 2)
	to := write("theirs", 1000)
	write("ours", 1)
	spans, err := c.SpansBetween(ctx, c.Changes, from, to)
	require.NoError(t, err)
	require.Equal(t, []Span{{0, 0}, {1, 1003}}, spans)
	ours := func(r *Record) bool { return string(r.Key) == "ours" }
	last, err := c.LastRecord(ctx, c.Changes, 1, spans[1], ours)
	require.NoError(t, err)
	require.EqualValues(t, 2, last.Offset)
	last, err = c.LastRecord(ctx, c.Changes, 1, Span{3, 1003}, ours)
	require.NoError(t, err)
	require.Nil(t, last)
}
