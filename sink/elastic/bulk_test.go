package elastic

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestBusyServerGetsWhatIsLeftAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, numbersOnly)
	var requests atomic.Int32
	f.intercept(func(w http.ResponseWriter, r *http.Request, body string) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusInternalServerError)
		case 2:
			w.WriteHeader(http.StatusTooManyRequests)
		case 3: // the first two items are turned away, and the server gets the rest
			answer := httptest.NewRecorder()
			f.forward(answer, r, strings.SplitN(body, "\n", 5)[4])
			const busy = `[{"index":{"status":429,"error":{"type":"rejected_execution_exception"}}},` +
				`{"index":{"status":503,"error":{"type":"unavailable_shards_exception"}}},`
			fmt.Fprint(w, strings.Replace(answer.Body.String(), "[", busy, 1))
		case 4:
			assert.Equal(t, 4, strings.Count(body, "\n"))
			fallthrough
		default:
			f.forward(w, r, body)
		}
	})
	f.write(f.put("1", "1", "1"), f.put("1", "2", "2"), f.put("1", "3", "x"), f.put("1", "4", "4"))
	f.expect(everything, "1:1", "1:2", "1:4")
	f.expectDeadLetters("1:3")
}

func TestAnswerThatLacksAnItemStoresNoCheckpoint(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	f.intercept(func(w http.ResponseWriter, _ *http.Request, _ string) {
		fmt.Fprint(w, `{"items":[{"index":{"status":201}}]}`)
	})
	f.client.retryLimit = 100 * time.Millisecond
	batch := sinktest.Batch(f.view, f.put("1", "1", "a"), f.put("1", "2", "b"))
	batch.Checkpoints = []sink.Checkpoint{{Revision: 1}}
	require.ErrorContains(t, f.Apply(t.Context(), batch), "1 of 2 writes")
}

func TestBlockedOrClosedIndexIsAnErrorAndNoDeadLetter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	hasty := f.open(serverURL(t))
	hasty.client.retryLimit = 200 * time.Millisecond
	batch := sinktest.Batch(f.view, f.put("1", "1", "a"))
	must(t, "PUT", f.indexPath()+"/_settings", `{"index.blocks.write":true}`)
	require.ErrorContains(t, hasty.Apply(t.Context(), batch), "lift the block")
	must(t, "POST", f.indexPath()+"/_close", "")
	require.Error(t, hasty.Apply(t.Context(), batch))
	f.expectDeadLetters()
}

func TestRequestsAreBoundedAndHalvedWhenTooLarge(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{
		Mappings: object{"properties": object{"note": object{"index": false}}},
	})
	f.intercept(func(w http.ResponseWriter, r *http.Request, body string) {
		assert.LessOrEqual(t, len(body), requestBytes)
		switch {
		case len(body) > 800_000:
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		case len(body) > 500_000:
			w.WriteHeader(http.StatusTooManyRequests)
			fmt.Fprint(w,
				`{"error":{"type":"es_rejected_execution_exception",`+
					`"reason":"rejected execution [max_coordinating_bytes=500000]"}}`)
		default:
			f.forward(w, r, body)
		}
	})
	var rows []*sink.Change
	for i := range 50 {
		rows = append(rows, f.put("1", strconv.Itoa(i), strings.Repeat("x", 100_000)))
	}
	f.write(append(rows, f.put("2", "1", strings.Repeat("x", 600_000)))...)
	f.expectAudited(rows...)
	f.expectDeadLetters("2:1")
}

func TestOnlyARowsLastRealChangeIsSent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sinktest.Table("t", "tenant int8", "id int8", "note text", "seen int8"),
		config.SearchTable{Columns: []string{"note"}})
	var sent atomic.Int32
	f.intercept(func(w http.ResponseWriter, r *http.Request, body string) {
		sent.Add(int32(strings.Count(body, `"_index"`)))
		f.forward(w, r, body)
	})
	first, second, touched := sinktest.Text("1", "1", "a", "0"), sinktest.Text("1", "1", "b", "0"),
		sinktest.Text("1", "1", "b", "1")
	f.write(f.change(nil, first), f.change(first, second), f.change(second, touched))
	f.write(f.change(touched, second))
	require.EqualValues(t, 1, sent.Load())
	f.expect(`{"match":{"note":"b"}}`, "1:1")

	reloading := f.change(second, touched)
	reloading.Reloading = true
	f.write(reloading)
	f.expect(`{"term":{"_shardstream.version":4}}`, "1:1")
}

func TestSweepOfManyPagesAndPartitionsOutlastsAReplay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{Settings: object{"number_of_shards": 2}})
	const partitions = 300
	var rows []*sink.Change
	for i := range 2*pageSize + partitions {
		rows = append(rows, f.put(strconv.Itoa(i%partitions), strconv.Itoa(i), "x"))
		rows[i].Partition = i % partitions
	}
	batch := sinktest.Batch(f.view, rows...)
	for partition := range partitions {
		batch.Work[0].Sweeps = append(batch.Work[0].Sweeps, sink.Sweep{
			Partition: partition, Below: 2 * pageSize, Source: "a",
		})
	}
	require.NoError(t, f.Apply(t.Context(), batch))
	f.write(rows[0], rows[2*pageSize-1])
	f.expectAudited(rows[2*pageSize:]...)
}
