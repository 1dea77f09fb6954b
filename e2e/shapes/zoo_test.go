//go:build long

package shapes_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/zoo"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestEveryShapeReachesEveryTargetAndReaderThroughMigrations(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Schema: zoo.Schema})
	ring, err := placement.NewRing(placement.RingSpec{}, []string{"s1", "s2"})
	require.NoError(t, err)
	random, counts := rand.New(rand.NewPCG(1, 0)), map[string]int{}
	z := zoo.New(r, zoo.Options{
		Route: func(key string) string { return ring.Owner([]byte(key)) },
		Count: func(kind string) { counts[kind]++ },
	}, random)
	r.WithSearch(nil, `{"*": {}}`)
	r.WithAnalytics(nil, `{"*": {}}`)
	r.Set("audit.rows_per_second", "1000000")
	r.Up()
	// Both readers start before the migrations add tables.
	tail, subscriber := r.Tail(), r.Subscribe("zoo")
	write := func() {
		for range rig.Scale(100, 1000) {
			z.Write(random)
		}
	}
	write()
	r.RequireRight()
	subscriber.RequireRight()
	r.RequireTailRight(tail)

	for z.Migrate(random) {
		write()
		z.ChangeTenant(random)
	}
	z.Wander(random, func() {})
	z.Wander(random, func() {})
	// This time the old shard's deletes are sure to reach Kafka after the new shard's inserts.
	z.Wander(random, r.Wait)
	rig.Until(t, "every kind of write has changed a row", func() bool {
		write()
		return !slices.ContainsFunc(z.Kinds(), func(kind string) bool { return counts[kind] == 0 })
	})
	r.RequireRight()
	subscriber.RequireRight()
	r.RequireTailRight(tail, "coupons", "drafts", "users")
	r.Must("verify")
	r.Must("status")
	since := time.Now()
	audit := r.AwaitAudit("it is proved equal", func(v rig.AuditedView) bool { return v.EqualSince(since) })
	require.Zero(t, audit.Mended, "the stream was right throughout: %+v", audit.Views)

	// The oracle works out for itself what is captured. This is what the zoo's file means.
	tables := []string{
		"accounts", "billing.invoices", "comments", "countries", "customers", "labels", "letters",
		"posts", "reviews", "settings", "sketches", "tags", "templates", "tokens", "trials", "users",
	}
	if r.Shards["s1"].Server.Major() >= 18 {
		tables = append(tables, "films")
	}
	for _, table := range tables {
		assert.NotEmpty(t, r.Documents(table, ""), table)
	}
	for _, record := range r.Records() {
		require.NotContains(t, string(record.Value), zoo.Secret)
	}
}
