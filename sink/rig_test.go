package sink_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

const timeout, poll = time.Minute, 10 * time.Millisecond

var orders = sinktest.Orders

// rig is a log, two sources, and a target in memory with one view of all columns.
type rig struct {
	*sinktest.Log
	t      *testing.T
	target *memory
	view   sink.View
	a, b   *sinktest.Source
}

func newRig(t *testing.T, partitions int) *rig {
	t.Parallel()
	r := &rig{
		Log: sinktest.NewLog(t, partitions), t: t, target: newMemory(true),
		a: &sinktest.Source{Name: "a", Era: 1}, b: &sinktest.Source{Name: "b", Era: 1},
	}
	r.view = r.addView("all")
	return r
}

func order(merchant, id int64) sinktest.Row {
	return sinktest.Row{Merchant: merchant, Order: id, Email: fmt.Sprintf("m%do%d@example.com", merchant, id)}
}

func noted(row sinktest.Row, note string) sinktest.Row {
	row.Note = note
	return row
}

func (r *rig) addView(name string, columns ...string) sink.View {
	view := sink.View{Name: name, Table: orders.Name, Generation: 1, Nonce: "n", Columns: columns}
	steps, err := r.target.Create(view, nil)
	require.NoError(r.t, err)
	require.NoError(r.t, managed.Run(r.t.Context(), steps))
	return view
}

// apply writes the records and has a new consumer catch up, so that each call is also a restart.
func (r *rig) apply(records ...sinktest.Record) {
	r.t.Helper()
	r.Write(records...)
	r.CatchUp(r.target)
}

// load makes every view complete for source a.
func (r *rig) load(rows ...sinktest.Row) {
	r.t.Helper()
	r.apply(append(r.a.Backfill(1, schema.Scope{}, rows...), r.a.Progress())...)
	require.True(r.t, r.complete(r.view))
}

func (r *rig) rows(view sink.View) []sinktest.Row {
	return slices.Collect(maps.Values(r.target.live(view)))
}

func (r *rig) expect(rows ...sinktest.Row) {
	r.t.Helper()
	require.ElementsMatch(r.t, rows, r.rows(r.view))
}

func (r *rig) await(view sink.View, rows ...sinktest.Row) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		assert.ElementsMatch(t, rows, r.rows(view))
	}, timeout, poll)
}

func (r *rig) stored() checkpoint.Set {
	stored, err := managed.ReadCheckpoints(r.t.Context(), r.target)
	require.NoError(r.t, err)
	return stored
}

func (r *rig) complete(view sink.View) bool {
	complete, _ := r.stored().Complete(view.ID(), "a")
	return complete
}

func (r *rig) paused(view sink.View) string {
	_, reason := r.stored().Complete(view.ID(), "a")
	return reason
}

// background runs a task until stop is called or the test ends.
func (r *rig) background(task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		task(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	r.t.Cleanup(stop)
	return stop
}

// orderIn gives a row that goes to the partition.
func (r *rig) orderIn(partition int, id int64) sinktest.Row {
	merchant := int64(1)
	for r.Partition(fmt.Sprint(merchant)) != partition {
		merchant++
	}
	return order(merchant, id)
}
