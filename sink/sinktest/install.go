package sinktest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Install does what setup does: it prepares the target, and creates and serves the views that it plans.
func Install(t testing.TB, target managed.Target, shapes map[string][]*schema.Table) []sink.View {
	t.Helper()
	ctx := t.Context()
	steps, err := target.Prepare(ctx)
	require.NoError(t, err)
	require.NoError(t, managed.Run(ctx, steps))
	views, err := managed.Plan(ctx, target, shapes)
	require.NoError(t, err)
	require.NotEmpty(t, views, "the target plans no view")
	for i := range views {
		view := &views[i]
		*view = managed.NewGeneration(target, *view, 1)
		steps, err := target.Create(*view, shapes[view.Table])
		require.NoError(t, err)
		require.NoError(t, managed.Run(ctx, steps))
		view.Serving = true
		require.NoError(t, managed.Run(ctx, target.Update(*view)))
	}
	return views
}
