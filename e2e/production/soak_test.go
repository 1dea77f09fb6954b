package production_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

const mebibyte = 1 << 20

// resource is something that must not grow under a steady load.
type resource struct {
	name string
	read func() float64
	// slack is the growth that is noise: pools fill on demand, and Postgres releases WAL in steps.
	slack   float64
	samples []float64
}

// medians compares the second quarter of the run, after the warm-up, with the last.
func (r *resource) medians() (early, late float64) {
	quarter := len(r.samples) / 4
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	return median(r.samples[quarter : 2*quarter]), median(r.samples[3*quarter:])
}

func TestResourcesStayFlatUnderASteadyLoad(t *testing.T) {
	t.Parallel()
	shards, samples, interval := rig.Scale(3, 32), rig.Scale(20, 360), rig.Scale(200*time.Millisecond, 5*time.Second)
	// A slot retains the WAL of its whole server, so no other test may write to this one.
	server := stacktest.NewPostgres(t, stack.PostgresOptions{})
	r := rig.New(t, rig.Options{Servers: slices.Repeat([]*stack.Postgres{server}, shards)})
	r.Set("placement", "{ring: {}}")
	if rig.Scale(false, true) {
		r.Set("kafka.partitions", "12")
		r.WithSearch(nil, "{orders: {}}")
		r.WithAnalytics(nil, "{orders: {}, order_items: {}}")
	}
	const ordersEach = 50
	s := r.FillShop(10*shards, 10*shards*ordersEach)
	process := r.Up()
	load := &shop.Load{Clients: 2, PerSecond: 200, Orders: ordersEach, Seed: 1}
	stopWriting := r.Write(s, load)

	onServer := func(sql string) func() float64 {
		return func() float64 { return rig.Value[float64](r.Shards["s1"], sql) }
	}
	resources := []*resource{
		{
			name: "resident memory (MiB)", slack: float64(rig.MemoryBound(24*mebibyte)) / mebibyte,
			read: func() float64 {
				return float64(process.Memory()) / mebibyte
			},
		},
		{
			name: "heap goal (MiB)", slack: 16, read: func() float64 {
				return process.Metric("go_memstats_next_gc_bytes") / mebibyte
			},
		},
		{name: "goroutines", slack: 20, read: func() float64 { return process.Metric("go_goroutines") }},
		{name: "open files and sockets", slack: 12, read: func() float64 { return process.Metric("process_open_fds") }},
		{
			name: "connections to shards", slack: 6, read: onServer(`SELECT count(*)::float8 FROM pg_stat_activity
				WHERE application_name LIKE 'shardstream%'`),
		},
		{
			name: "retained WAL, worst slot (MiB)", slack: 16, read: onServer(
				`SELECT max(pg_current_wal_lsn() - restart_lsn)::float8 / 2^20 FROM pg_replication_slots`),
		},
	}
	started := time.Now()
	for sample := range samples {
		time.Sleep(time.Until(started.Add(time.Duration(sample+1) * interval)))
		process.Lookup("orders_by_email", shop.Email(sample), "rows=true")
		process.Get("/v1/status") // as an open status page does
		for _, resource := range resources {
			resource.samples = append(resource.samples, resource.read())
		}
	}
	stopWriting()

	t.Logf("%d shards, %d writes in %s, %.0f CPU seconds", shards, load.Writes.Load(),
		time.Since(started).Round(time.Second), process.Metric("process_cpu_seconds_total"))
	for _, resource := range resources {
		early, late := resource.medians()
		t.Logf("%-32s early %7.1f  late %7.1f  highest %7.1f", resource.name, early, late, slices.Max(resource.samples))
		assert.LessOrEqual(t, late, 1.1*early+resource.slack, "%s has grown: %.0f", resource.name, resource.samples)
	}
	r.RequireRight()
}
