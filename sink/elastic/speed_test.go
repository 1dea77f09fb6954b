package elastic

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// BenchmarkApplyBesideRawBulk takes turns between Apply and posting the same documents ready-made, and then scans them.
func BenchmarkApplyBesideRawBulk(b *testing.B) {
	const rows, perRequest = 16_000, 4000
	f, raw := newFixture(b, shopOrders, config.SearchTable{}), newFixture(b, shopOrders, config.SearchTable{})
	f.Target = f.open(serverURL(b))
	var applying, posting time.Duration
	for b.Loop() {
		batch := f.batchAt(f.version/rows + 1)
		for range rows {
			n := strconv.FormatInt(f.version, 10)
			batch.Work[0].Changes = append(batch.Work[0].Changes,
				f.put(strconv.FormatInt(f.version%1000, 10), n, "user"+n+"@example.com",
					"Customer "+n, "paid", "120.50", "Please leave it at the door", `{"channel": "web"}`,
					"2027-01-02 10:00:00.123456+00"))
		}
		writes, err := raw.lastWrites(sinktest.Batch(raw.view, batch.Work[0].Changes...))
		require.NoError(b, err)
		bodies := make([][]byte, rows/perRequest)
		for i := range writes {
			body := &bodies[i/perRequest]
			*body = append(new(document).
				append(fmt.Appendf(*body, `{"index":{"_id":%q}}`+"\n", writes[i].identity), &writes[i]), '\n')
		}

		started := time.Now()
		require.NoError(b, f.Apply(b.Context(), batch))
		applying += time.Since(started)

		started = time.Now()
		var posts errgroup.Group
		posts.SetLimit(requestsInFlight)
		for _, body := range bodies {
			posts.Go(func() error {
				if status, answer := ask(b, "POST",
					raw.indexPath()+"/_bulk?filter_path=errors", string(body)); string(answer) != `{"errors":false}` {
					return fmt.Errorf("%d %s", status, answer)
				}
				return nil
			})
		}
		require.NoError(b, posts.Wait())
		posting += time.Since(started)
	}
	auditor, err := f.Audit(b.Context(), f.view, nil)
	require.NoError(b, err)
	require.NoError(b, f.Refresh(b.Context()))
	started, scanned := time.Now(), int64(0)
	require.NoError(b, auditor.Scan(b.Context(), func(managed.Item) error {
		scanned++
		return nil
	}))
	require.Equal(b, f.version, scanned)
	b.ReportMetric(float64(scanned)/time.Since(started).Seconds(), "scanned/s")
	b.ReportMetric(float64(scanned)/applying.Seconds(), "applied/s")
	b.ReportMetric(100*posting.Seconds()/applying.Seconds(), "%-of-raw")
}
