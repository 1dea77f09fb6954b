package sink_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func (r *rig) gap(table *schema.Table, gap schema.Gap) sinktest.Record {
	gap.Table = orders.Name
	if table != nil {
		gap.Schema = table.Version()
	}
	return r.a.Control(table, schema.Control{Gap: &gap})
}

func TestABackfillIfMissingLeavesCompleteViewsAlone(t *testing.T) {
	r := newRig(t, 2)
	old, found := order(1, 1), order(2, 2)
	r.load(old)
	added := r.addView("added")
	require.False(t, r.complete(added), "before the consumer knows of it")
	r.apply(r.a.Progress())
	require.False(t, r.complete(added))

	r.apply(r.a.Backfill(2, schema.Scope{IfMissing: true}, found)...)
	r.expect(old)
	require.Equal(t, []sinktest.Row{found}, r.rows(added))
	require.True(t, r.complete(added))
}

func TestABackfillReachesOnlyTheTargetsThatItNames(t *testing.T) {
	for target, reached := range map[string]bool{
		"": true, "memory": true, "memory.main": true, "memory.other": false, "mem": false, "search": false,
	} {
		t.Run("named "+target, func(t *testing.T) {
			r := newRig(t, 1)
			old, found := order(1, 1), order(1, 2)
			r.Write(r.a.Insert(old), r.a.Progress())
			r.apply(r.a.Backfill(1, schema.Scope{Target: target}, found)...)
			require.Equal(t, reached, r.complete(r.view))
			r.expect(map[bool]sinktest.Row{true: found, false: old}[reached])
		})
	}
}

func TestABackfillOfSomeKeysDoesNotMakeAViewComplete(t *testing.T) {
	r := newRig(t, 1)
	r.apply(append(r.a.Backfill(1, schema.Scope{Keys: []string{"1"}}, order(1, 1)), r.a.Progress())...)
	r.expect(order(1, 1))
	require.False(t, r.complete(r.view))
}

func TestAViewMadeDuringABackfillIsNotCompleteAtItsSweep(t *testing.T) {
	r := newRig(t, 1)
	r.apply(r.a.Begin(1, orders, schema.Scope{}), r.a.Read(1, order(1, 1)))
	added := r.addView("added")
	r.apply(r.a.Read(1, order(1, 2)), r.a.Sweep(1), r.a.Progress())
	require.True(t, r.complete(r.view))
	require.False(t, r.complete(added))
}

func TestAViewDroppedOrFrozenDuringABackfillIsGivenNothingMore(t *testing.T) {
	r := newRig(t, 1)
	dropped, frozen := r.addView("dropped"), r.addView("frozen")
	r.apply(r.a.Insert(order(1, 1)), r.a.Begin(1, orders, schema.Scope{}))
	frozen.Frozen = true
	require.NoError(t, managed.Run(t.Context(), append(r.target.Drop(dropped), r.target.Update(frozen)...)))

	r.apply(r.a.Read(1, order(1, 2)), r.a.Sweep(1), r.a.Progress())
	r.expect(order(1, 2))
	require.Equal(t, []sinktest.Row{order(1, 1)}, r.rows(frozen))
	require.False(t, r.complete(frozen))
	require.Empty(t, r.stored()[0].Sources["a"].Missing)
}

func TestABackfillThatBeginsAgainSweepsWhatItsFirstAttemptRead(t *testing.T) {
	r := newRig(t, 1)
	r.apply(r.a.Begin(1, orders, schema.Scope{}), r.a.Read(1, order(1, 1)))
	r.apply(r.a.Backfill(1, schema.Scope{}, order(1, 2))...)
	r.expect(order(1, 2))
}

func TestAGapReachesOnlyTheViewsThatUseItsColumns(t *testing.T) {
	for name, c := range map[string]struct {
		gap                        schema.Gap
		allComplete, emailComplete bool
	}{
		"a new shape alone":   {schema.Gap{}, true, true},
		"a column not stored": {schema.Gap{Columns: []string{"note"}}, false, true},
		"a stored column":     {schema.Gap{Columns: []string{"note", "email"}}, false, false},
		"any row":             {schema.Gap{Rows: true}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			byEmail := r.addView("by_email", "email")
			r.load()
			r.apply(r.gap(orders, c.gap))
			require.Equal(t, c.allComplete, r.complete(r.view))
			require.Equal(t, c.emailComplete, r.complete(byEmail))
		})
	}
}

func TestAGapVoidsTheBackfillThatItInterrupts(t *testing.T) {
	r := newRig(t, 1)
	r.load(order(1, 1))
	r.apply(r.a.Begin(2, orders, schema.Scope{}), r.gap(nil, schema.Gap{Rows: true}), r.a.Sweep(2))
	r.expect(order(1, 1))
	require.False(t, r.complete(r.view))

	r.apply(r.a.Backfill(3, schema.Scope{IfMissing: true})...)
	r.expect()
	require.True(t, r.complete(r.view))
}

func TestATableThatCannotBeCapturedPausesItsViews(t *testing.T) {
	for name, shape := range map[string]*schema.Table{"of unknown shape": nil, "of known shape": orders} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.load()
			r.apply(r.gap(shape, schema.Gap{Problem: "make it logged"}))
			require.Equal(t, "make it logged", r.paused(r.view))

			r.apply(r.gap(orders, schema.Gap{}))
			require.Empty(t, r.paused(r.view))
			require.False(t, r.complete(r.view), "it needs a backfill first")
		})
	}
}

func TestAShapeThatAViewCannotFollowPausesOnlyThatViewAndSource(t *testing.T) {
	r := newRig(t, 1)
	picky := r.addView("picky")
	r.target.refuse = func(view sink.View, table *schema.Table) error {
		if view.Name == picky.Name && table.Index("coupon") >= 0 {
			return sink.CannotFollow("drop the coupon")
		}
		return nil
	}
	r.load()
	refused, foreign := order(1, 1), order(2, 2)
	refused.Coupon = "spring"
	r.apply(r.a.Insert(refused), r.b.Insert(foreign))
	r.expect(refused, foreign)
	require.True(t, r.complete(r.view))
	require.Equal(t, []sinktest.Row{foreign}, r.rows(picky))
	require.Equal(t, "drop the coupon", r.paused(picky))
	_, reason := r.stored().Complete(picky.ID(), "b")
	require.Empty(t, reason)

	r.apply(r.a.Begin(2, sinktest.OrdersWithCoupon, schema.Scope{}), r.a.Read(2, refused), r.a.Sweep(2))
	require.False(t, r.complete(picky), "a backfill of the same shape mends nothing")

	r.apply(r.gap(orders, schema.Gap{}))
	require.Empty(t, r.paused(picky))
	r.apply(r.a.Backfill(3, schema.Scope{IfMissing: true}, order(1, 1))...)
	require.True(t, r.complete(picky))
	require.ElementsMatch(t, []sinktest.Row{order(1, 1), foreign}, r.rows(picky))
}

func TestAFailureToFollowIsRetriedAndPausesNothing(t *testing.T) {
	r := newRig(t, 1)
	down := errors.New("the store is down")
	r.target.refuse = func(sink.View, *schema.Table) error { return down }
	r.Write(r.a.Insert(order(1, 1)), r.a.Progress())
	require.ErrorIs(t, r.Consume(r.target), down)

	r.target.refuse = nil
	r.CatchUp(r.target)
	r.expect(order(1, 1))
	require.Empty(t, r.paused(r.view))
}

func TestAReferenceTableIsExpectedFromItsOwnSourceOnly(t *testing.T) {
	r := newRig(t, 1)
	r.Config.Tables[orders.Name] = config.Table{Reference: "a"}
	r.apply(r.a.Progress(), r.b.Progress())
	require.Equal(t, []string{r.view.ID()}, r.stored()[0].Sources["a"].Missing)
	require.Empty(t, r.stored()[0].Sources["b"].Missing)
}

func TestRecordsOfATableWithNoViewArePassedOver(t *testing.T) {
	r := newRig(t, 1)
	items := sinktest.Table("items", "merchant_id int8", "id int8")
	r.apply(r.a.Insert(order(1, 1)), r.a.Begin(1, items, schema.Scope{}),
		r.a.Change(items, nil, sinktest.Text("1", "2")),
		r.a.Sweep(1), r.a.Truncate(items))
	r.expect(order(1, 1))
}

func TestOnlyATablesFirstLoadIsMarkedAsOne(t *testing.T) {
	r := newRig(t, 1)
	backfill := func(id int64) (first []bool) {
		r.Write(r.a.Backfill(id, schema.Scope{}, order(1, 1))...)
		r.CatchUp(sinktest.Tap{Target: r.target, Instead: func(ctx context.Context, batch *sink.Batch) error {
			for _, work := range batch.Work {
				for _, change := range work.Changes {
					first = append(first, change.FirstLoad)
				}
			}
			return r.target.Apply(ctx, batch)
		}})
		return first
	}
	require.Equal(t, []bool{true}, backfill(1))
	require.Equal(t, []bool{false}, backfill(2))
	r.addView("later")
	require.NoError(t, managed.Run(t.Context(), r.target.Drop(r.view)))
	require.Equal(t, []bool{true}, backfill(3))
	r.addView("beside")
	require.Equal(t, []bool{false, false}, backfill(4))
}
