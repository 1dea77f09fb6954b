package clickhouse

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestShowsTheShardThatARowLastCameFrom(t *testing.T) {
	t.Parallel()
	shape := shapeOf(t, id, col("_shard", typeOf("text")), col("_shard_", typeOf("text")))
	f := newFixture(t, config.AnalyticsTable{ShardColumn: true}, shape)
	row := text("1", "own", "other")
	f.apply(f.created(1, "1", "own", "other"))
	require.Equal(t, []string{"1\ta\town\tother"}, f.rows("id, _shard, _shard_, _shard__"))

	moved := sinktest.Change(shape, 2, row, row)
	moved.Source = "b"
	f.apply(moved)
	require.Equal(t, []string{"1\tb"}, f.rows("id, _shard"))
}

func TestRefusesOnlyTheNamesThatTheServerWould(t *testing.T) {
	t.Parallel()
	pipeline := stacktest.Name("p")
	longest := strings.Repeat("é", 30) + strings.Repeat("x", maxFileName-len(pipeline)-30*6)
	cfg := configFor(t, pipeline, map[string]config.AnalyticsTable{longest: {}, longest + "x": {}})
	f := install(t, cfg, sinktest.Table(longest, "tenant int8", "id int8"))
	require.Empty(t, f.rows("*"))

	_, err := managed.Plan(t.Context(), f, sinktest.Shapes(sinktest.Table(longest+"x", "tenant int8", "id int8")))
	require.ErrorContains(t, err, "rename the table")
	require.Error(t, f.exec(t.Context(), "CREATE VIEW "+f.publicName(longest+"x")+" AS SELECT 1"))
}
