package elastic

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// expectFindings requires one finding for each of the texts, and returns the steps that mend them.
func (f *fixture) expectFindings(texts ...string) []managed.Step {
	f.t.Helper()
	found, steps, err := f.Inspect(f.t.Context())
	require.NoError(f.t, err)
	require.Len(f.t, found, len(texts), "%v", found)
	for _, text := range texts {
		require.Contains(f.t, fmt.Sprint(found), text)
	}
	return steps
}

func TestUnsafeSettingsAreRefusedInAnySpelling(t *testing.T) {
	t.Parallel()
	f := unprepared(t, stacktest.Name("p"), notes, config.SearchTable{})
	plan := func(settings string) error {
		f.config.Tables["notes"] = configured(t, `{"settings": `+settings+`}`)
		_, err := managed.Plan(t.Context(), f, sinktest.Shapes(notes))
		return err
	}
	for message, spellings := range map[string][]string{
		"remove index.translog.durability": {
			`{"translog.durability": "async"}`, `{"index.translog.durability": "ASYNC"}`,
			`{"translog": {"durability": "async"}}`, `{"index": {"translog": {"durability": "async"}}}`,
			`{"index": {"translog.durability": ["async"]}}`, `{"index.translog": {"durability": "Async"}}`,
		},
		"raise index.gc_deletes": {
			`{"gc_deletes": 0}`, `{"gc_deletes": "0"}`, `{"gc_deletes": -1}`, `{"gc_deletes": "0s"}`,
			`{"gc_deletes": "0d"}`, `{"index": {"gc_deletes": "999MS"}}`, `{"gc_deletes": "5micros"}`,
			`{"gc_deletes": "100000nanos"}`,
		},
		"remove index.final_pipeline":   {`{"final_pipeline": "p"}`},
		"remove index.replication.type": {`{"replication": {"type": "SEGMENT"}}`},
		"remove index.hidden":           {`{"hidden": true}`},
		"remove " + leasePeriod:         {`{"soft_deletes.retention_lease.period": null}`},
	} {
		for _, settings := range spellings {
			assert.ErrorContains(t, plan(settings), message, settings)
		}
	}
	assert.NoError(t, plan(`{"translog.durability": "request", "gc_deletes": "1d", "default_pipeline": "_none"}`))
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"60s", "-1", " 1 D", strings.Repeat("9", 400) + "x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		require.GreaterOrEqual(t, parseTime(text), 0.0, "a NaN would pass every comparison")
	})
}

func TestTemplatesAreOverridden(t *testing.T) {
	t.Parallel()
	for kind, template := range map[string]string{
		"_index_template": `{"index_patterns": ["%s.*"], "priority": 900, "template": {%s}}`,
		"_template":       `{"index_patterns": ["%s.*"], %s}`,
	} {
		f := unprepared(t, stacktest.Name("p"), notes, config.SearchTable{})
		source := map[string]string{
			"_index_template": `{"enabled": false}`, "_template": `{"excludes": ["note"]}`,
		}[kind]
		path := "/" + kind + "/" + f.cfg.Name
		must(t, "PUT", path, fmt.Sprintf(template, f.cfg.Name, `"settings": {"translog.durability": "async",
			"gc_deletes": 0, "final_pipeline": "absent", "hidden": true, "refresh_interval": "7s"},
			"mappings": {"_source": `+source+`, "_routing": {"required": true}}`))
		f.install()
		must(t, "DELETE", path, "")

		f.expectFindings()
		row := f.put("1", "1", "kept")
		f.write(row)
		f.expectAudited(row)
		require.Contains(t, string(must(t, "GET", f.indexPath()+"/_settings", "")), `"refresh_interval":"7s"`)
	}
}

func TestChangedSettingsAndAliasesArePutBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{Settings: object{"gc_deletes": "2m"}})
	f.write(f.put("1", "1", "x"))
	alias := f.names.alias("notes")
	for cause, change := range map[string][3]string{
		"gc_deletes=1s":          {"PUT", f.indexPath() + "/_settings", `{"gc_deletes": "1s"}`},
		expungeThreshold + "=10": {"PUT", f.indexPath() + "/_settings", `{"` + expungeThreshold + `": null}`},
		"hidden=true":            {"PUT", f.indexPath() + "/_settings", `{"index.hidden": true}`},
		"durability=async":       {"PUT", "/" + f.names.state() + "/_settings", `{"translog.durability": "async"}`},
		"is missing":             {"DELETE", f.indexPath() + "/_alias/" + alias, ""},
		"only a part":            {"PUT", f.indexPath() + "/_alias/" + alias, `{"filter": {"term": {"id": 2}}}`},
	} {
		must(t, change[0], change[1], change[2])
		require.False(t, f.recorded().Lost, cause)
		require.True(t, f.Drifted(), cause)
		f.run(f.expectFindings(cause))
		require.False(t, f.recorded().Lost, cause)
		require.False(t, f.Drifted(), cause)
		f.expect(everything, "1:1")
	}

	must(t, "PUT", f.indexPath()+"/_settings", `{"final_pipeline": "drops_rows"}`)
	f.run(f.expectFindings("final_pipeline=drops_rows"))
	f.expectFindings()
	require.True(t, f.recorded().Lost, "the need for a backfill outlasts the setting")
	f.replace()
	f.expect(everything, "1:1")
}

func TestSegmentReplicationIsOverriddenUnlessTheClusterInsists(t *testing.T) {
	t.Parallel()
	if stacktest.Search(t).Engine != "opensearch" {
		return // Elasticsearch has only document replication
	}
	f := unprepared(t, stacktest.Name("p"), notes, config.SearchTable{})
	template := "/_template/" + f.cfg.Name
	must(t, "PUT", template,
		`{"index_patterns": ["`+f.cfg.Name+`.notes*"], "settings": {"replication.type": "SEGMENT"}}`)
	defer must(t, "DELETE", template, "")
	f.install()
	require.Contains(t, string(must(t, "GET", f.indexPath()+"/_settings", "")), "DOCUMENT")

	// This stands in for a cluster with remote storage, whose replicas lag.
	insisting := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), "DOCUMENT") ||
			strings.HasSuffix(r.URL.Path, "/_search") && r.URL.Query().Get("preference") != "_primary" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		f.forward(w, r, string(body))
	}))
	defer insisting.Close()
	f.Target = f.open(insisting.URL)
	f.view = f.nextGeneration()
	require.Contains(t, string(must(t, "GET", f.indexPath()+"/_settings", "")), "SEGMENT")
	f.expectFindings()
	f.write(f.put("1", "1", "x"))
	f.truncate()
	f.expectAudited()
}
