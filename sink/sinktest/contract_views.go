package sinktest

import (
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func (p *pipeline) expectViews(views ...sink.View) {
	p.t.Helper()
	recorded, err := p.target.Views(p.t.Context())
	require.NoError(p.t, err)
	require.Len(p.t, recorded, len(views))
	byID := map[string]sink.View{}
	for _, view := range recorded {
		byID[view.ID()] = view
	}
	for _, want := range views {
		got := byID[want.ID()]
		if len(want.Spec) > 0 {
			require.JSONEq(p.t, string(want.Spec), string(got.Spec))
		}
		require.ElementsMatch(p.t, want.Columns, got.Columns)
		want.Spec, want.Columns = got.Spec, got.Columns
		require.Equal(p.t, want, got)
	}
}

func (p *pipeline) create(view sink.View) {
	p.t.Helper()
	steps, err := p.target.Create(view, p.shapes())
	require.NoError(p.t, err)
	p.run(steps)
}

func swapsGenerations(p *pipeline) {
	live, ghost, during, after := order(1, 1), order(2, 2), order(3, 3), order(4, 4)
	p.Write(p.a.Backfill(1, schema.Scope{}, live, ghost)...)
	p.apply(p.a.Progress())

	old, next := p.view, p.view
	next.Generation, next.Nonce, next.Serving = old.Generation+1, newNonce(), false
	p.create(next)
	p.expectViews(old, next)
	p.Write(p.a.Insert(during))
	p.apply(p.a.Backfill(2, schema.Scope{IfMissing: true}, live, during)...)
	p.expect(live, ghost, during)
	checkpoints, err := managed.ReadCheckpoints(p.t.Context(), p.target)
	require.NoError(p.t, err)
	complete, _ := checkpoints.Complete(next.ID(), "a")
	require.True(p.t, complete)

	old.Serving, old.Frozen, next.Serving = false, true, true
	p.run(p.target.Update(next))
	p.run(p.target.Update(old))
	p.expectViews(old, next)
	p.expect(live, during)

	p.run(p.target.Drop(old))
	p.expectViews(next)
	p.apply(p.a.Insert(after))
	p.expect(live, during, after)
}

func preparesAndDestroys(p *pipeline) {
	ctx := p.t.Context()
	p.apply(p.a.Insert(order(1, 1)))
	steps, err := p.open().Prepare(ctx)
	require.NoError(p.t, err)
	require.Empty(p.t, steps, "a prepared target needs nothing more")

	// Steps that are only listed, as in a dry run, change nothing.
	for _, step := range append(p.target.Drop(p.view), p.target.Destroy()...) {
		require.NotEmpty(p.t, step.Text)
	}
	p.expectViews(p.view)
	p.expect(order(1, 1))

	p.run(p.target.Drop(p.view))
	p.expectViews()
	p.run(p.target.Destroy())

	p.target = p.open()
	p.view = Install(p.t, p.target, Shapes(Orders))[0]
	p.expectViews(p.view)
	require.Empty(p.t, p.checkpoints())
	p.expect()
	_, rejected, err := p.target.DeadLetters(ctx, 10)
	require.NoError(p.t, err)
	require.Zero(p.t, rejected)
}
