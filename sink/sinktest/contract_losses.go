package sinktest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Loss does to a view's data what an administrator might. It calls write once, before the harm, to have one more row
// stored. A Loss that restores a copy makes the copy before that.
type Loss func(t *testing.T, name string, view sink.View, write func())

// expectView checks the only view as another process finds it.
func (p *pipeline) expectView(lost, complete bool, what string) {
	p.t.Helper()
	views, checkpoints, err := managed.ReadViews(p.t.Context(), p.open())
	require.NoError(p.t, err, what)
	require.Len(p.t, views, 1, what)
	require.Equal(p.t, p.view.ID(), views[0].ID(), what)
	require.Equal(p.t, lost, views[0].Lost, "lost: %s", what)
	whole, _ := checkpoints.Complete(p.view.ID(), "a")
	require.Equal(p.t, complete, whole, "complete: %s", what)
}

func replacesLostViews(p *pipeline) {
	rows := []Row{order(1, 1)}
	fill := func() {
		p.apply(append(p.a.Backfill(int64(len(rows)), schema.Scope{IfMissing: true}, rows...), p.a.Progress())...)
	}
	// Neither a sweep nor a truncate takes the marker.
	fill()
	p.apply(p.a.Truncate(Orders), p.a.Insert(rows[0]))
	p.expectView(false, true, "at first")
	for _, name := range lists.Keys(p.subject.Losses) {
		p.subject.Losses[name](p.t, p.Config.Name, p.view, func() {
			rows = append(rows, order(1, int64(len(rows)+1)))
			p.apply(p.a.Insert(rows[len(rows)-1]))
		})
		p.expectView(true, false, name)
		p.apply(p.a.Update(rows[0], rows[0]), p.a.Progress())
		p.expectView(true, false, name+", and then written to")

		lost := p.view
		p.view = managed.NewGeneration(p.target, lost, lost.Generation)
		steps, err := p.target.(managed.Marker).Replace(lost, p.view, p.shapes())
		require.NoError(p.t, err)
		p.run(steps)
		p.expectView(false, false, name+", and replaced")
		fill()
		p.expectView(false, true, name+", and filled")
		p.expect(rows...)
	}
}

func marksEarlierView(p *pipeline) {
	p.view.Marked = false
	p.run(p.target.Update(p.view))
	p.subject.Unmark(p.t, p.Config.Name, p.view)
	p.apply(append(p.a.Backfill(1, schema.Scope{}, order(1, 1)), p.a.Progress())...)
	p.expectView(false, true, "with no marker")

	for range 2 { // as after a crash before the record
		p.run(managed.MarkSteps(p.target, p.view))
	}
	p.view.Marked = true
	p.expectViews(p.view)
	p.expectView(false, true, "marked")
	p.expect(order(1, 1))

	name := lists.Keys(p.subject.Losses)[0]
	p.subject.Losses[name](p.t, p.Config.Name, p.view, func() { p.apply(p.a.Insert(order(1, 2))) })
	p.expectView(true, false, name)
}
