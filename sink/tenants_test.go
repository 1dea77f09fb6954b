package sink_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func (r *rig) tenantGap(keys ...string) sinktest.Record {
	return r.gap(orders, schema.Gap{Rows: true, Keys: keys})
}

func (r *rig) tenantBackfill(id int64, keys ...string) []sinktest.Record {
	return r.a.Backfill(id, schema.Scope{Keys: keys})
}

func TestAGapOfSomeTenantsEndsWithTheirBackfills(t *testing.T) {
	r := newRig(t, 2)
	r.load(order(1, 1))
	r.apply(r.tenantGap("2", "3"))
	require.False(t, r.complete(r.view))
	r.apply(r.tenantBackfill(2, "2")...)
	require.False(t, r.complete(r.view), "while one of the two is left")
	r.apply(r.tenantBackfill(3, "3", "4")...)
	require.True(t, r.complete(r.view))
	r.expect(order(1, 1))
}

func TestABackfillThatBeganBeforeATenantsGapDoesNotEndIt(t *testing.T) {
	r := newRig(t, 1)
	r.apply(r.a.Begin(1, orders, schema.Scope{}), r.tenantGap("2"), r.a.Sweep(1), r.a.Progress())
	require.False(t, r.complete(r.view))
	r.apply(r.tenantBackfill(2, "2")...)
	require.True(t, r.complete(r.view))
}

func TestATenantsBackfillDoesNotEndAGapOfTheCompleteTable(t *testing.T) {
	r := newRig(t, 1)
	r.load()
	complete := func() sinktest.Record { return r.gap(orders, schema.Gap{Rows: true}) }
	tenant := func() sinktest.Record { return r.tenantGap("2") }
	for _, gaps := range [][]func() sinktest.Record{{complete, tenant}, {tenant, complete}} {
		r.apply(gaps[0](), gaps[1]())
		r.apply(r.tenantBackfill(2, "2")...)
		require.False(t, r.complete(r.view))
		r.load()
	}
}

func TestOneTenantsProblemPausesAViewUntilThatTenantIsMended(t *testing.T) {
	r := newRig(t, 1)
	r.load()
	r.apply(r.gap(nil, schema.Gap{Keys: []string{"2"}, Problem: "it has no key"}), r.tenantGap("3"))
	r.apply(r.tenantBackfill(2, "3")...)
	require.Equal(t, "it has no key", r.paused(r.view))
	r.apply(r.gap(nil, schema.Gap{Keys: []string{"2"}}))
	require.Empty(t, r.paused(r.view))
	require.False(t, r.complete(r.view))
	r.apply(r.tenantBackfill(3, "2")...)
	require.True(t, r.complete(r.view))
}

func TestGapsOfTooManyTenantsBecomeOneOfTheTable(t *testing.T) {
	r := newRig(t, 1)
	r.load()
	var keys []string
	for key := range schema.MaxGapKeys {
		keys = append(keys, fmt.Sprint(key))
	}
	r.apply(r.tenantGap(keys...), r.tenantGap("one more"))
	require.Empty(t, r.stored()[0].Sources["a"].Tenants)
	require.False(t, r.complete(r.view))
	r.load()
}

func TestATableThatASourceLacksIsEmptyAndComplete(t *testing.T) {
	r := newRig(t, 2)
	kept := order(2, 2)
	r.apply(r.a.Insert(order(1, 1)), r.b.Insert(kept), r.gap(nil, schema.Gap{Problem: "it has no key"}), r.a.Progress())
	r.apply(r.a.Control(nil, schema.Control{Truncate: &schema.Truncate{Table: orders.Name, Absent: true}}))
	require.True(t, r.complete(r.view))
	require.Empty(t, r.paused(r.view))
	r.expect(kept)
}
