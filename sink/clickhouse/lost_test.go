package clickhouse

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

func TestExchangedTablesAreLost(t *testing.T) {
	t.Parallel()
	shapes := lists.Map([]string{"a", "b", "not/1/plain\nü"}, func(name string) *schema.Table {
		shape, err := schema.NewTable(name, []schema.Column{id}, []string{"id"}, "id")
		require.NoError(t, err)
		return shape
	})
	cfg := configFor(t, stacktest.Name("p"), map[string]config.AnalyticsTable{"a": {}, "b": {}, shapes[2].Name: {}})
	f := install(t, cfg, shapes...)
	expect := func(whole string, lost ...bool) {
		views, err := f.Views(t.Context())
		require.NoError(t, err)
		require.Equal(t, lost, lists.Map(views, func(view sink.View) bool { return view.Lost }))
		require.Equal(t, []string{whole}, ask(t, "SELECT whole FROM "+f.table(freshnessView)))
	}
	views, err := f.Views(t.Context())
	require.NoError(t, err)
	content := checkpoint.New(1)
	content.Partitions, content.Views, content.Sources["a"] = 1, lists.Map(views, sink.View.ID), &checkpoint.Source{}
	require.NoError(t,
		f.Apply(t.Context(), &sink.Batch{Checkpoints: []sink.Checkpoint{{Revision: 1, Ledger: content.JSON()}}}))
	expect("true", false, false, false)
	f.byHand("EXCHANGE TABLES _{db}.a_v1 AND _{db}.b_v1")
	expect("false", true, true, false)
}
