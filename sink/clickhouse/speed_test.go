package clickhouse

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// batchRows is about how many orders fill a batch.
const batchRows = 150_000

func shopOrders(t testing.TB) *schema.Table {
	shape, err := schema.NewTable("orders", []schema.Column{
		col("merchant_id", id.Type), col("order_id", id.Type), col("customer_email", typeOf("text")),
		col("customer_name", typeOf("text")),
		col("status", typeOf("text")), col("total", numeric(12, 2)), col("note", typeOf("text")),
		col("attributes", typeOf("jsonb")), col("created_at", typeOf("timestamptz")),
	}, []string{"merchant_id", "order_id"}, "merchant_id")
	require.NoError(t, err)
	return shape
}

func newOrders(shape *schema.Table, from, count int) (changes []*sink.Change) {
	for i := from; i < from+count; i++ {
		changes = append(changes, sinktest.Change(shape, int64(i), nil,
			text(fmt.Sprint(i%1000), fmt.Sprint(i), fmt.Sprintf("c%d@example.com", i),
				fmt.Sprint("Customer ", i), "paid", fmt.Sprintf("%d.%02d", i%500, i%100), null, `{"items": 1}`,
				"2027-01-02 10:00:00.123456+00")))
	}
	return changes
}

func TestPackingAllocatesByTheBatchAndNotByTheRow(t *testing.T) {
	shape := shopOrders(t)
	f, inserts := newFixture(t, config.AnalyticsTable{}, shape), newOrders(shape, 0, 20_000)
	var updates []*sink.Change
	for i, insert := range inserts {
		update := *insert
		update.Op, update.Before, update.After, update.Reloading = schema.Update, inserts[i/2].After,
			inserts[i/2].After, true
		updates = append(updates, &update)
	}
	allocations := func(changes []*sink.Change, stored int) float64 {
		return testing.AllocsPerRun(3, func() {
			packed := f.batch(changes...).Work[0].Pack
			require.Equal(t, stored, packed.(*pack).blocks[0].rows())
			packed.Release()
		})
	}
	require.Less(t, allocations(inserts, len(inserts)), 1000.0)
	require.Less(t, allocations(updates, len(updates)/2), 1500.0, "folding makes a second block")
}

func reportRate(b *testing.B, rows int) {
	b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
}

func BenchmarkApply(b *testing.B) {
	f := newFixture(b, config.AnalyticsTable{}, shopOrders(b))
	changes, revision := newOrders(f.shape, 0, batchRows), int64(0)
	for b.Loop() {
		revision++
		batch := f.batch(changes...)
		batch.Checkpoints = []sink.Checkpoint{{Revision: revision, Ledger: checkpoint.New(0).JSON()}}
		require.NoError(b, f.Apply(b.Context(), batch))
	}
	reportRate(b, batchRows)
}

// BenchmarkDriverAlone sends the same rows from ready Go slices into a plain table, with no fsync and no checkpoint.
func BenchmarkDriverAlone(b *testing.B) {
	f := newFixture(b, config.AnalyticsTable{}, shopOrders(b))
	ask(b, "CREATE TABLE "+f.publicName("plain")+
		` (merchant_id Int64, order_id Int64, customer_email String, customer_name String,
		status String, cents Int64, note String, attributes String, created_at DateTime64(6))
		ENGINE = MergeTree ORDER BY (merchant_id, order_id)`)
	var merchants, orders, cents []int64
	var emails, names, statuses, notes, attributes []string
	var times []time.Time
	for i := range int64(batchRows) {
		merchants, orders, cents = append(merchants, i%1000), append(orders, i), append(cents, i%500*100+i%100)
		emails, names = append(emails, fmt.Sprintf("c%d@example.com", i)), append(names, fmt.Sprint("Customer ", i))
		statuses, notes, attributes, times = append(statuses, "paid"), append(notes, ""),
			append(attributes, `{"items": 1}`), append(times, time.Unix(1798884000, 0))
	}
	for b.Loop() {
		batch, err := f.conn.PrepareBatch(b.Context(), "INSERT INTO "+f.publicName("plain"))
		require.NoError(b, err)
		for i, values := range []any{merchants, orders, emails, names, statuses, cents, notes, attributes, times} {
			require.NoError(b, batch.Column(i).Append(values))
		}
		require.NoError(b, batch.Send())
	}
	reportRate(b, batchRows)
}

func BenchmarkScan(b *testing.B) {
	const batches = 7
	f := newFixture(b, config.AnalyticsTable{}, shopOrders(b))
	for i := range batches {
		f.apply(newOrders(f.shape, i*batchRows, batchRows)...)
	}
	auditor, err := f.Audit(b.Context(), f.view, []*schema.Table{f.shape})
	require.NoError(b, err)
	for b.Loop() {
		require.NoError(b, auditor.Scan(b.Context(), func(managed.Item) error { return nil }))
	}
	reportRate(b, batches*batchRows)
}
