// Package indexes_test shows what an index can be asked: typed keys, filters, paths, orders and several tables.
package indexes_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 4) }

var modes = []string{"mode=index", "mode=scatter"}

// newRig has two shards and two stores. Every table has the shard key tenant, and a column id.
func newRig(t *testing.T, schema, indexes string) *rig.Rig {
	t.Helper()
	r := rig.New(t, rig.Options{Schema: schema, Tables: `{"*": {shard_key: tenant}}`, Indexes: indexes})
	r.Set("api.scatter", "true")
	return r
}

// rowsOf names each match of a successful answer by its id, after its table if it has one.
func rowsOf(t testing.TB, answer rig.Answer) []string {
	t.Helper()
	require.Contains(t, []int{0, http.StatusOK}, answer.Status, answer.Body) // 0 within a batch
	require.True(t, answer.Complete, answer.Body)
	rows := []string{}
	for _, match := range answer.Matches {
		rows = append(rows, strings.TrimSpace(match.Table+" "+match.Key["id"]))
	}
	return rows
}

// walk is rowsOf for all pages.
func walk(t testing.TB, api *rig.Process, index, key string, parameters ...string) []string {
	t.Helper()
	page := api.Lookup(index, key, parameters...)
	rows := rowsOf(t, page)
	for page.Next != "" {
		page = api.Lookup(index, key, append(parameters, "cursor="+page.Next)...)
		rows = append(rows, rowsOf(t, page)...)
	}
	return rows
}

// requireRows asks the index and the shards, with and without rows.
func requireRows(t testing.TB, api *rig.Process, index, key string, rows ...string) {
	t.Helper()
	for _, mode := range modes {
		for _, more := range []string{"limit=1", "rows=true"} {
			got := walk(t, api, index, key, mode, more)
			require.Equal(t, append([]string{}, rows...), got, "%s %s %s", key, mode, more)
		}
	}
}

func parameter(name, value string) string { return name + "=" + url.QueryEscape(value) }

// claim asks for a key for the row with an id, whose tenant has the same number.
func claim(api *rig.Process, index, key, table string, id int) rig.Answer {
	body, _ := json.Marshal(map[string]any{"key": key, "owner": []int{id, id}, "table": table, "ttl": "1h"})
	return api.Request(http.MethodPost, "/v1/indexes/"+index+"/claims?timeout=1m", string(body))
}

func requireStatus(t testing.TB, status int, detail string, answer rig.Answer) {
	t.Helper()
	require.Equal(t, status, answer.Status, answer.Body)
	require.Contains(t, answer.Body, detail)
}
