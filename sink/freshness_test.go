package sink_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
)

func TestAViewIsCompleteOnlyOnceEveryPartitionHasAppliedItsSweep(t *testing.T) {
	r := newRig(t, 2)
	require.False(t, r.complete(r.view), "with no checkpoint")
	r.apply(r.a.Progress(), r.a.Begin(1, orders, schema.Scope{}), r.a.Read(1, order(1, 1)))
	require.False(t, r.complete(r.view), "during the load")

	sweep := r.a.Sweep(1)
	r.WriteTo([]int{0}, sweep)
	r.CatchUp(r.target)
	require.False(t, r.complete(r.view), "with one partition swept")

	r.WriteTo([]int{1}, sweep)
	require.False(t, r.complete(r.view), "while the end is only in Kafka")
	r.CatchUp(r.target)
	require.True(t, r.complete(r.view))

	complete, _ := r.stored().Complete(r.view.ID(), "b")
	require.False(t, complete, "for a source that was never heard")
	remade := r.view
	remade.Nonce = "other"
	require.False(t, r.complete(remade), "for another view of the same name")
}

func TestFreshnessIsThatOfThePartitionFurthestBehind(t *testing.T) {
	r := newRig(t, 2)
	first, second := r.a.Progress(), r.a.Progress()
	freshness := func(progress schema.Progress, position schema.Position) {
		t.Helper()
		r.CatchUp(r.target)
		got := r.stored().Freshness("a")
		require.True(t, got.Time.Equal(progress.Time))
		require.Equal(t, checkpoint.Freshness{
			Era: position.Era, Through: position.Commit, Beat: progress.Beat, Time: got.Time,
		}, got)
	}
	r.WriteTo([]int{0}, first, second)
	freshness(schema.Progress{}, schema.Position{})
	r.WriteTo([]int{1}, first)
	freshness(*first.Control.Progress, first.Position)
	r.WriteTo([]int{1}, second, first)
	freshness(*second.Control.Progress, second.Position)
}

func TestProgressDoesNotMakeALaterChangeARepeat(t *testing.T) {
	r := newRig(t, 1)
	second := *r.a
	r.apply(second.Progress(), r.a.Insert(order(1, 1)))
	r.expect(order(1, 1))
}

func TestACheckpointOfANewerFormatAsksForAnUpgrade(t *testing.T) {
	_, err := checkpoint.Parse([]byte(`{"format":3}`))
	require.ErrorContains(t, err, "upgrade shardstream")
}
