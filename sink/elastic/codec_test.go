package elastic

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/elastic/go-elasticsearch/v8/esutil"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// These benchmarks compare the package's own codecs with the libraries', on the same input and with no server.

func sampleWrites(b *testing.B, count int) []write {
	var changes []*sink.Change
	for i := range count {
		n := strconv.Itoa(i)
		changes = append(changes, sinktest.Change(shopOrders, int64(i), nil, sinktest.Text(
			"7", n, "user"+n+"@example.com", "Customer "+n, "paid", "120.50", "Please leave it at the door",
			`{"channel": "web"}`, "2027-01-02 10:00:00.123456+00")))
	}
	writes, err := new(Target).lastWrites(sinktest.Batch(sink.View{Name: "orders"}, changes...))
	require.NoError(b, err)
	return writes
}

func sampleDocument(b *testing.B) []byte { return new(document).append(nil, &sampleWrites(b, 1)[0]) }

// The library's side applies none of the rules for values that do not fit.
func BenchmarkDocument(b *testing.B) {
	row := &sampleWrites(b, 1)[0]
	b.Run("own", func(b *testing.B) {
		var doc document
		var body []byte
		for b.Loop() {
			body = doc.append(body[:0], row)
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			doc := object{metadataField: object{
				"shard": row.Source, "key": string(row.Key), "partition": row.Partition, "version": row.Version,
			}}
			for i, column := range row.Table.Columns {
				doc[column.Name] = json.RawMessage(row.After[i])
			}
			mustJSON(doc)
		}
	})
}

// acceptingServer answers each bulk request, in memory, as if it had stored every document.
type acceptingServer struct{}

func (acceptingServer) Perform(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	items := strings.Repeat(`,{"index":{"status":201}}`, bytes.Count(body, []byte("\n"))/2)
	answer := strings.NewReader(`{"items":[` + items[1:] + `]}`)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(answer)}, err
}

func BenchmarkBulkOfTenThousand(b *testing.B) {
	writes, source := sampleWrites(b, 10_000), sampleDocument(b)
	b.Run("own", func(b *testing.B) {
		target := &Target{client: &client{transport: acceptingServer{}, retryLimit: retryLimit}}
		for b.Loop() {
			w := target.newWriter(b.Context())
			for i := range writes {
				w.index(writes[i].action(), func(dst []byte) []byte { return append(dst, source...) })
			}
			require.NoError(b, w.finish())
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			indexer, err := esutil.NewBulkIndexer(esutil.BulkIndexerConfig{
				Client: acceptingServer{}, NumWorkers: requestsInFlight, FlushBytes: requestBytes,
			})
			require.NoError(b, err)
			for i := range writes {
				a := writes[i].action()
				err := indexer.Add(b.Context(), esutil.BulkIndexerItem{
					Action: "index", Index: a.index, DocumentID: a.id, Version: &a.version,
					VersionType: "external_gte", Body: bytes.NewReader(source),
				})
				if err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, indexer.Close(b.Context()))
			require.EqualValues(b, len(writes), indexer.Stats().NumIndexed)
		}
	})
}

// verify splits each document twice: the one that it expects, and the one that is stored.
func BenchmarkSplitDocument(b *testing.B) {
	source := sampleDocument(b)
	b.Run("own", func(b *testing.B) {
		for b.Loop() {
			for name, value := range members(source) {
				digestMember(0, name, value)
			}
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			var fields map[string]json.RawMessage
			if err := json.Unmarshal(source, &fields); err != nil {
				b.Fatal(err)
			}
			for name, value := range fields {
				digestMember(0, []byte(name), value)
			}
		}
	})
}

// What differs here is memory: the library holds a whole page, however large its documents are.
func BenchmarkReadPage(b *testing.B) {
	hits := strings.Repeat(fmt.Sprintf(`,{"_id":"7:1","_source":%s}`, sampleDocument(b)), pageSize)
	answer := []byte(`{"_scroll_id":"s","hits":{"hits":[` + hits[1:] + `]}}`)
	b.Run("own", func(b *testing.B) {
		for b.Loop() {
			p := page[json.RawMessage]{visit: func(*hit) error { return nil }}
			require.NoError(b, readInto(json.NewDecoder(bytes.NewReader(answer)), p.answer()))
			require.Equal(b, pageSize, p.visited)
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			require.Len(b, hitsOf(b, answer), pageSize)
		}
	})
}

func BenchmarkCheckJSONLimits(b *testing.B) {
	value := []byte(`{"channel": "web", "items": [{"sku": "A-1", "count": 2}, {"sku": "B-7", "count": 1}]}`)
	b.Run("own", func(b *testing.B) {
		for b.Loop() {
			withinLimits(value)
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			var tree any
			if err := json.Unmarshal(value, &tree); err != nil {
				b.Fatal(err)
			}
			mustJSON(prune(tree, 0, new(rules)))
		}
	})
}
