package clickhouse

import (
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func newPurged(t *testing.T, settings config.AnalyticsTable) *fixture {
	return newFixture(t, settings,
		shapeOf(t, id, col("created_at", typeOf("timestamptz")), col("status", typeOf("text"))))
}

func (f *fixture) versions() []string {
	return ask(f.t, "SELECT _version FROM "+f.stored()+" ORDER BY 1")
}

func TestAPurgeLeavesOnlyLiveRowsAndNoStaleWriteBringsOneBack(t *testing.T) {
	t.Parallel()
	f := newPurged(t, byTime)
	first := []*sink.Change{
		f.created(1, "1", january, "secret"), f.created(2, "2", null, "old"), f.created(3, "3", january, "swept"),
	}
	f.apply(first...)
	f.apply(f.deleted(4, "1", january, "secret"),
		sinktest.Change(f.shape, 5, text("2", null, "old"), text("2", february, "new")))
	f.applySweeps(sink.Sweep{Below: 4})
	f.checkpoint(6, &checkpoint.Source{})
	require.NoError(t, f.purge(t.Context(), time.Time{}, f.view))
	require.Equal(t, []string{"5"}, f.versions())

	f.apply(first...)
	f.apply(f.created(6, "4", january, "later"))
	require.Equal(t, []string{"2\tnew", "4\tlater"}, f.rows("id, status"))
}

func TestAPurgeKeepsTombstonesThatAReplayOrASweepStillNeeds(t *testing.T) {
	t.Parallel()
	f := newPurged(t, config.AnalyticsTable{})
	f.apply(f.deleted(2, "1", january, "x"), f.deleted(5, "2", january, "x"), f.deleted(9, "3", january, "x"))
	require.NoError(t, f.purge(t.Context(), time.Time{}, f.view))
	require.Equal(t, []string{"2", "5", "9"}, f.versions())

	f.checkpoint(7, &checkpoint.Source{
		Open: map[int64]*checkpoint.Backfill{1: {Offset: 4, Table: "t", Views: []string{f.view.ID()}}},
	})
	require.NoError(t, f.purge(t.Context(), time.Time{}, f.view))
	require.Equal(t, []string{"5", "9"}, f.versions())

	f.checkpoint(9, &checkpoint.Source{})
	require.NoError(t, f.purge(t.Context(), time.Time{}, f.view))
	require.Equal(t, []string{"9"}, f.versions())
}

func TestAPurgeThatCannotMergeDeletesNoTombstone(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, config.AnalyticsTable{})
	f.apply(f.created(1, "1", january, "x"))
	f.apply(f.deleted(2, "1", january, "x"))
	f.checkpoint(3, &checkpoint.Source{})
	require.Error(t, f.purgeDue(t.Context()))
	require.Equal(t, []string{"1", "2"}, f.versions())
}

func TestTheCheckpointsOfAnotherLogSetNoFloor(t *testing.T) {
	t.Parallel()
	f := newPurged(t, config.AnalyticsTable{})
	require.NoError(t, f.Apply(t.Context(), &sink.Batch{
		Checkpoints: []sink.Checkpoint{{Revision: 1, Ledger: checkpoint.New(1000).JSON()}},
	}))
	require.NoError(t, f.purge(t.Context(), time.Time{}, f.view))
	f.apply(f.created(0, "1", january, "x"))
	require.Equal(t, []string{"1"}, f.rows("id"))
}

func TestARestartNeitherPostponesNorRepeatsAPurge(t *testing.T) {
	t.Parallel()
	f := newPurged(t, config.AnalyticsTable{})
	require.NoError(t, f.purgeDue(t.Context()))
	f.apply(f.deleted(1, "1", january, "x"))
	f.checkpoint(2, &checkpoint.Source{})
	require.NoError(t, open(t, f.cfg).purgeDue(t.Context()))
	require.Equal(t, []string{"1"}, f.versions())

	ask(t, "TRUNCATE "+f.table(purgesTable))
	ask(t, "INSERT INTO "+f.table(purgesTable)+" SELECT "+literal(f.view.ID())+", now() - INTERVAL 61 MINUTE")
	again, err := open(t, f.cfg).Maintain(t.Context())
	require.NoError(t, err)
	require.Positive(t, again)
	require.Empty(t, f.versions())
}

func TestAFailedPurgeIsCountedAndGivesItsCause(t *testing.T) {
	f := newPurged(t, byTime)
	ask(t, "DROP TABLE "+f.table(purgesTable))
	failures := func() float64 {
		var metric dto.Metric
		require.NoError(t, purgeFailures.WithLabelValues().Write(&metric))
		return metric.GetCounter().GetValue()
	}
	before := failures()
	_, err := f.Maintain(t.Context())
	require.ErrorContains(t, err, "UNKNOWN_TABLE")
	require.EqualValues(t, 1, failures()-before)
}
