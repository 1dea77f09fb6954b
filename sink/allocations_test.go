package sink_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// forgetful counts changes and stores nothing, so each consumer reads the complete log.
type forgetful struct{ *memory }

func (f forgetful) Apply(_ context.Context, batch *sink.Batch) error {
	for _, work := range batch.Work {
		f.given += len(work.Changes)
	}
	return nil
}

func TestTheLoopAllocatesByTheBatchAndNotByTheRecord(t *testing.T) {
	const changes = 50_000
	r := &rig{Log: sinktest.NewLog(t, 1), t: t, target: newMemory(true), a: &sinktest.Source{Name: "a", Era: 1}}
	r.addView("all")
	var records []sinktest.Record
	for id := range int64(changes) {
		records = append(records, r.a.Insert(order(1, id)))
	}
	for batch := range slices.Chunk(records, 2000) {
		r.Write(batch...)
	}
	allocations := testing.AllocsPerRun(1, func() {
		r.target.given = 0
		r.CatchUp(forgetful{r.target})
	})
	require.Equal(t, changes, r.target.given)
	require.Less(t, allocations, changes/5.0)
}
