package elastic

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

var (
	notes = sinktest.Table("notes", "tenant int8", "id int8", "note text")
	// numbersOnly makes the server reject a note that is no integer.
	numbersOnly = config.SearchTable{Mappings: object{"properties": object{"note": object{"type": "integer"}}}}
)

// fixture is a pipeline with one table, whose target reaches the server through a proxy that can inject faults.
type fixture struct {
	*Target
	t       testing.TB
	cfg     *config.Config
	table   *schema.Table
	view    sink.View
	version int64
	// onBulk, if set, answers bulk requests.
	onBulk atomic.Pointer[bulkHandler]
	server http.Handler
}

type bulkHandler func(w http.ResponseWriter, r *http.Request, body string)

func newFixture(t testing.TB, table *schema.Table, configured config.SearchTable) *fixture {
	f := unprepared(t, stacktest.Name("p"), table, configured)
	f.install()
	return f
}

func unprepared(t testing.TB, name string, table *schema.Table, configured config.SearchTable) *fixture {
	upstream, err := url.Parse(serverURL(t))
	require.NoError(t, err)
	f := &fixture{t: t, table: table, server: httputil.NewSingleHostReverseProxy(upstream)}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handle := f.onBulk.Load(); handle != nil && r.URL.Path == "/_bulk" {
			body, _ := io.ReadAll(r.Body)
			(*handle)(w, r, string(body))
			return
		}
		f.server.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	f.cfg = &config.Config{
		Name: name, Search: &config.Search{
			URL: proxy.URL, Tables: map[string]config.SearchTable{table.Name: configured},
		},
	}
	f.Target = f.open(proxy.URL)
	return f
}

func (f *fixture) install() {
	f.view = sinktest.Install(f.t, f.Target, sinktest.Shapes(f.table))[0]
	f.t.Cleanup(func() { _ = managed.Run(context.Background(), append(f.Drop(f.view), f.Destroy()...)) })
}

func openTarget(t testing.TB, cfg *config.Config) *Target {
	targets, err := Kind.Open(cfg, nil)
	require.NoError(t, err)
	return targets[0].(*Target)
}

// open gives another writer.
func (f *fixture) open(address string) *Target {
	search := *f.cfg.Search
	search.URL = address
	target := openTarget(f.t, &config.Config{Name: f.cfg.Name, Search: &search})
	f.t.Cleanup(target.Close)
	return target
}

func (f *fixture) intercept(handle bulkHandler) { f.onBulk.Store(&handle) }

func (f *fixture) forward(w http.ResponseWriter, r *http.Request, body string) {
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	f.server.ServeHTTP(w, r)
}

// change gives versions from 0 up.
func (f *fixture) change(before, after schema.Tuple) *sink.Change {
	f.version++
	return sinktest.Change(f.table, f.version-1, before, after)
}

func (f *fixture) put(values ...string) *sink.Change { return f.change(nil, sinktest.Text(values...)) }
func (f *fixture) del(values ...string) *sink.Change { return f.change(sinktest.Text(values...), nil) }

func (f *fixture) try(changes ...*sink.Change) error {
	return f.Apply(f.t.Context(), sinktest.Batch(f.view, changes...))
}

func (f *fixture) write(changes ...*sink.Change) {
	f.t.Helper()
	require.NoError(f.t, f.try(changes...))
}

func (f *fixture) run(steps []managed.Step) {
	f.t.Helper()
	require.NoError(f.t, managed.Run(f.t.Context(), steps))
}

// nextGeneration starts a rebuild.
func (f *fixture) nextGeneration() sink.View {
	next := f.view
	next.Generation, next.Nonce, next.Serving = next.Generation+1, "next", false
	steps, err := f.Create(next, []*schema.Table{f.table})
	require.NoError(f.t, err)
	f.run(steps)
	return next
}

func (f *fixture) indexPath() string { return "/" + f.names.index(f.view) }

// ask goes to the server as a user does, without the package's client.
func ask(t testing.TB, method, path, body string) (status int, answer []byte) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, serverURL(t)+path, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	res, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer res.Body.Close()
	answer, err = io.ReadAll(res.Body)
	require.NoError(t, err)
	return res.StatusCode, answer
}

func must(t testing.TB, method, path, body string) []byte {
	t.Helper()
	status, answer := ask(t, method, path, body)
	require.Less(t, status, 300, "%s", answer)
	return answer
}

// decode keeps numbers as they are written.
func decode[T any](t testing.TB, data []byte) (value T) {
	t.Helper()
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	require.NoError(t, d.Decode(&value))
	return value
}

func hitsOf(t testing.TB, answer []byte) []hit {
	return decode[struct{ Hits struct{ Hits []hit } }](t, answer).Hits.Hits
}

func (f *fixture) search(query string) []hit {
	f.t.Helper()
	require.NoError(f.t, f.Refresh(f.t.Context()))
	return hitsOf(f.t,
		must(f.t, "POST", "/"+names(f.cfg.Name).alias(f.table.Name)+"/_search?size=10000", `{"query":`+query+`}`))
}

const everything = `{"match_all":{}}`

func (f *fixture) expect(query string, ids ...string) {
	f.t.Helper()
	var found []string
	for _, h := range f.search(query) {
		found = append(found, h.ID)
	}
	require.ElementsMatch(f.t, ids, found, query)
}

func (f *fixture) source(id string) object {
	f.t.Helper()
	hits := f.search(string(mustJSON(term("_id", id))))
	require.Len(f.t, hits, 1)
	return decode[object](f.t, hits[0].Source)
}

func (f *fixture) expectDeadLetters(identities ...string) []managed.DeadLetter {
	f.t.Helper()
	deadLetters, total, err := f.DeadLetters(f.t.Context(), 100)
	require.NoError(f.t, err)
	var found []string
	for _, l := range deadLetters {
		found = append(found, l.Identity)
	}
	require.ElementsMatch(f.t, identities, found, "%v", deadLetters)
	require.Len(f.t, deadLetters, total)
	return deadLetters
}

// expectAudited requires that verify would find the index equal to these rows.
func (f *fixture) expectAudited(changes ...*sink.Change) {
	f.t.Helper()
	auditor, err := f.Audit(f.t.Context(), f.view, nil)
	require.NoError(f.t, err)
	var expected, scanned []managed.Item
	for _, change := range changes {
		item, _ := auditor.Expect(change.Table, change.After)
		expected = append(expected, item)
	}
	require.NoError(f.t, auditor.Scan(f.t.Context(), func(item managed.Item) error {
		scanned = append(scanned, item)
		return nil
	}))
	require.ElementsMatch(f.t, expected, scanned)
	fetched, err := auditor.Fetch(f.t.Context(), expected)
	require.NoError(f.t, err)
	require.Equal(f.t, expected, fetched)
}

func counted(t testing.TB, counter prometheus.Counter) float64 {
	var metric dto.Metric
	require.NoError(t, counter.Write(&metric))
	return metric.GetCounter().GetValue()
}
