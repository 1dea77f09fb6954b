package rig

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
)

// WithSearch configures the search target, on the shared server if that is nil. Tables is YAML.
// The test's own queries go straight to the server, even if search.url is later set to a proxy.
func (r *Rig) WithSearch(server *stack.Search, tables string) {
	r.T.Helper()
	if server == nil {
		server = stacktest.Search(r.T)
		r.T.Cleanup(r.deleteIndexes)
	}
	r.Search = server
	r.Set("search.url", "%q", r.Search.URL())
	r.Set("search.tables", "%s", tables)
}

// deleteIndexes keeps the shared server small: each index that it holds slows down the creation of the next.
func (r *Rig) deleteIndexes() {
	// Elasticsearch refuses to delete by a pattern.
	_, listed := r.AskSearch(http.MethodGet, "/_cat/indices/"+r.Name+".*?h=index", "")
	for some := range slices.Chunk(strings.Fields(string(listed)), 20) {
		status, answer := r.AskSearch(http.MethodDelete, "/"+strings.Join(some, ",")+"?ignore_unavailable=true", "")
		require.Equal(r.T, http.StatusOK, status, "%.1000s", answer)
	}
}

// Alias is the documented name of a table in search.
func (r *Rig) Alias(table string) string {
	if !regexp.MustCompile(`^[a-z0-9_]+([.-][a-z0-9_]+)*$`).MatchString(table) {
		hash := sha256.Sum256([]byte(table))
		table = fmt.Sprintf("%s--%x", regexp.MustCompile(`[^a-z0-9_]+`).ReplaceAllString(strings.ToLower(table), "_"),
			hash[:6])
	}
	return r.Name + "-" + table
}

// AskSearch sends any request to the search server.
func (r *Rig) AskSearch(method, path, body string) (status int, answer []byte) {
	r.T.Helper()
	require.NotNil(r.T, r.Search, "configure search with WithSearch")
	return r.send(method, r.Search.URL()+path, body)
}

func (r *Rig) send(method, address, body string) (status int, answer []byte) {
	r.T.Helper()
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	require.NoError(r.T, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	require.NoError(r.T, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	require.NoError(r.T, err)
	return response.StatusCode, answer
}

// Documents gives the source of every hit of a query such as {"term": {"status.keyword": "paid"}}.
// An empty one matches all.
func (r *Rig) Documents(table, query string) (found []Row) {
	r.T.Helper()
	r.eachDocument(r.Alias(table), query, func(document Row) { found = append(found, document) })
	return found
}

func (r *Rig) eachDocument(alias, query string, visit func(Row)) {
	r.T.Helper()
	if query == "" {
		query = `{"match_all": {}}`
	}
	// With filter_path, the server would round long numbers.
	const pageSize, options = 10000, "?scroll=2m"
	path, body := "/"+alias+"/_search", fmt.Sprintf(`{"size": %d, "sort": ["_doc"], "query": %s}`, pageSize, query)
	for {
		status, answer := r.AskSearch(http.MethodPost, path+options, body)
		require.Equal(r.T, http.StatusOK, status, "%.1000s", answer)
		var page struct {
			Scroll string `json:"_scroll_id"`
			Hits   struct {
				Hits []struct {
					Source Row `json:"_source"`
				}
			}
		}
		require.NoError(r.T, decode(answer, &page))
		for _, hit := range page.Hits.Hits {
			visit(hit.Source)
		}
		path, body = "/_search/scroll", fmt.Sprintf(`{"scroll_id": %q}`, page.Scroll)
		if len(page.Hits.Hits) < pageSize {
			r.AskSearch(http.MethodDelete, path, body)
			return
		}
	}
}

// requireSearchRight compares each table that search should keep. Any other that a pattern let in must be empty.
func (r *Rig) requireSearchRight(cfg *config.Config, tables map[string]table) {
	r.T.Helper()
	status, answer := r.AskSearch(http.MethodGet, "/_cat/aliases/"+r.Name+"-*?h=alias", "")
	require.Equal(r.T, http.StatusOK, status, "%.1000s", answer)
	others := strings.Fields(string(answer))
	for name, t := range tables {
		entry, kept := cfg.Search.Table(name)
		alias := r.Alias(name)
		if kept && (len(t.parts) > 0 || slices.Contains(others, alias)) {
			r.requireSameDocuments(alias, t.selecting(entry.Where, entry.Mask, cfg.MaskKey), entry.Columns)
			others = slices.DeleteFunc(others, func(other string) bool { return other == alias })
		}
	}
	if cfg.HasPatterns() {
		for _, alias := range others {
			r.requireSameDocuments(alias, table{name: alias}, nil)
		}
	}
}

// requireSameDocuments compares one table's documents with the shards, column by column.
func (r *Rig) requireSameDocuments(alias string, t table, wanted []string) {
	r.T.Helper()
	var expected, actual []string
	columns := r.shardRows(t, wanted, func(columns types, row Row) { expected = append(expected, columns.line(row)) })
	place := t.placer()
	r.eachDocument(alias, "", func(document Row) {
		own, _ := document["_shardstream"].(Row)
		exact, _ := own["exact"].(Row)
		delete(document, "_shardstream")
		row := make(Row, len(document))
		for field, value := range document {
			column := columns.columnOf(field)
			row[column] = value
			if exact[field] != nil {
				row[column] = exact[field]
				if isJSON(columns[column]) {
					r.parseJSON(row, column)
				}
			}
		}
		place(row, own["shard"])
		actual = append(actual, columns.line(row))
	})
	r.RequireSameLines("search "+t.name, expected, actual)
}

// columnOf undoes the documented escapes in a field's name.
func (t types) columnOf(field string) string {
	if reserved, ok := strings.CutSuffix(field, "_"); ok && field[0] == '_' && t[reserved] != "" {
		return reserved
	}
	if plain, err := url.PathUnescape(field); err == nil && t[plain] != "" {
		return plain
	}
	return field
}
