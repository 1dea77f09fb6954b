package sink_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func TestABrokenHistoryIsIncompleteUntilItIsBackfilled(t *testing.T) {
	r := newRig(t, 2)
	kept, phantom, added := order(1, 1), order(2, 2), order(3, 3)
	r.load(kept, phantom)

	r.apply(r.a.NextEra(schema.Era{}), r.a.Insert(added))
	r.expect(kept, phantom, added)
	require.False(t, r.complete(r.view))
	require.Zero(t, r.stored().Freshness("a").Through, "an LSN of the old era promises nothing")

	r.apply(r.a.Backfill(1, schema.Scope{IfMissing: true}, kept, added)...)
	r.expect(kept, added)
	require.True(t, r.complete(r.view))
}

func TestAForkAfterAllThatWasAcceptedNeedsNoBackfill(t *testing.T) {
	r := newRig(t, 1)
	row := order(1, 1)
	r.load()
	replay := *r.a
	r.apply(r.a.Insert(row), r.a.Update(row, noted(row, "paid")))

	// The promoted standby's slot is behind, so its reader starts with what is already published.
	replay.Era++
	r.apply(r.a.NextEra(schema.Era{Fork: r.a.Commit + 1}), replay.Insert(row), r.a.Insert(order(1, 2)))
	r.expect(noted(row, "paid"), order(1, 2))
	require.True(t, r.complete(r.view))
}

func TestAForkBeforeAnAcceptedCommitNeedsABackfill(t *testing.T) {
	r := newRig(t, 1)
	row, phantom, added := order(1, 1), order(1, 2), order(1, 3)
	r.load()
	replay := *r.a
	r.Write(r.a.Insert(row), r.a.Update(row, noted(row, "paid")))
	lost := r.a.Insert(phantom)
	r.apply(lost, r.a.Progress())

	fork := lost.Position.Commit
	replay.Era++
	era, first := r.a.NextEra(schema.Era{Fork: fork}), r.a.Insert(added)
	first.Position.Commit = fork
	r.apply(era, replay.Insert(row), first)
	r.expect(noted(row, "paid"), phantom, added)
	require.False(t, r.complete(r.view))
	require.Equal(t, fork, r.stored().Freshness("a").Through)
}

func TestAForkSparesThePartitionsThatAreNotPastIt(t *testing.T) {
	r := newRig(t, 2)
	r.load()
	lost := r.a.Insert(r.orderIn(1, 1))
	r.apply(lost, r.a.Progress(), r.a.NextEra(schema.Era{Fork: lost.Position.Commit}))
	require.Empty(t, r.stored()[0].Sources["a"].Missing)
	require.False(t, r.complete(r.view))

	r.apply(r.a.Backfill(2, schema.Scope{IfMissing: true})...)
	r.expect()
	require.True(t, r.complete(r.view))
}

func TestADrainedEraStaysCompleteThoughItsLSNsStartAgain(t *testing.T) {
	r := newRig(t, 1)
	r.load(order(1, 1))
	era := r.a.NextEra(schema.Era{Drained: true})
	insert := r.a.Insert(order(1, 2))
	r.apply(era, insert, r.a.Delete(order(1, 2)), r.a.Insert(order(1, 3)), era, insert)
	r.expect(order(1, 1), order(1, 3))
	require.True(t, r.complete(r.view))
}

func TestAnEraIsNotTrustedUnlessItsStartWasSeenInTurn(t *testing.T) {
	t.Run("one was skipped", func(t *testing.T) {
		r := newRig(t, 1)
		r.load()
		r.a.Era++
		r.apply(r.a.NextEra(schema.Era{Drained: true}))
		require.False(t, r.complete(r.view))
	})
	t.Run("it was not announced", func(t *testing.T) {
		r := newRig(t, 1)
		r.load()
		late := r.a.NextEra(schema.Era{Drained: true})
		r.apply(r.a.Insert(order(1, 1)), late)
		r.expect(order(1, 1))
		require.False(t, r.complete(r.view))
	})
}

func TestABackfillDoesNotOutliveItsEra(t *testing.T) {
	r := newRig(t, 1)
	r.load(order(1, 1))
	r.apply(r.a.Begin(2, orders, schema.Scope{}), r.a.NextEra(schema.Era{Drained: true}), r.a.Sweep(2))
	r.expect(order(1, 1))
	require.False(t, r.complete(r.view))
}

func TestAReaderOfAnOldEraChangesNothing(t *testing.T) {
	r := newRig(t, 1)
	row := order(1, 1)
	r.load(row)
	stale := *r.a
	r.apply(r.a.NextEra(schema.Era{Drained: true}), r.a.Progress())
	before := r.stored().Freshness("a")

	r.apply(stale.Update(row, noted(row, "stale")), stale.Truncate(orders), stale.Progress())
	r.expect(row)
	require.Equal(t, before, r.stored().Freshness("a"))
	require.True(t, r.complete(r.view))
}
