package clickhouse

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
)

func TestFreshnessIsThatOfEachShardsSlowestPartition(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	require.Empty(t, ask(t, "SELECT * FROM "+f.table(freshnessView)))
	earlier := time.Date(2020, 1, 2, 4, 4, 5, 678901234, time.FixedZone("", 3600))
	later := earlier.Add(time.Minute)
	batch := &sink.Batch{}
	for partition, sources := range []map[string]*checkpoint.Source{
		{
			"fresh": {Time: later}, "loading": {Time: earlier},
			"rebuilding": {Time: later, Missing: []string{"t/2/next"}}, "unheard": {Time: later},
		},
		{
			"fresh": {Time: earlier}, "loading": {Time: later, Missing: []string{f.view.ID()}},
			"rebuilding": {Time: later},
		},
	} {
		content := checkpoint.New(1)
		content.Partitions, content.Views, content.Sources = 2, []string{f.view.ID()}, sources
		batch.Checkpoints = append(batch.Checkpoints, sink.Checkpoint{
			Partition: partition, Revision: 1, Ledger: content.JSON(),
		})
	}
	require.NoError(t, f.Apply(t.Context(), batch))
	require.Equal(t, []string{
		"fresh\t2020-01-02 03:04:05.678\t1\ttrue",
		"loading\t2020-01-02 03:04:05.678\t1\tfalse",
		"rebuilding\t2020-01-02 03:05:05.678\t1\ttrue",
		"unheard\t\\N\t\\N\tfalse",
	}, ask(t, "SELECT shard, as_of, abs(lag_seconds - dateDiff('second', as_of, now())) < 30, whole FROM "+
		f.table(freshnessView)+" ORDER BY shard"))
}
