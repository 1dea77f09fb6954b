package rig

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Answer is a response of the HTTP API, or its problem document.
type Answer struct {
	Status int         `json:"-"`
	Header http.Header `json:"-"`
	Body   string      `json:"-"`

	Matches  []Match
	Complete bool
	Lagging  []struct{ Shard, Reason, Detail string }
	Epoch    int64
	AsOf     time.Time `json:"as_of"`
	Next     string
	Results  []Answer
	Detail   string
}

// Match is a row that a lookup has found.
type Match struct {
	Table    string
	Shard    string
	ShardKey string `json:"shard_key"`
	Key      map[string]string
	Include  map[string]any
	Row      map[string]any
}

var client = &http.Client{Timeout: Timeout}

// Request sends any request. Headers are names and values in turn.
func (p *Process) Request(method, path, body string, headers ...string) Answer {
	t := p.rig.T
	t.Helper()
	request, err := http.NewRequest(method, p.URL()+path, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	answer := Answer{Status: response.StatusCode, Header: response.Header, Body: string(data)}
	if strings.HasSuffix(response.Header.Get("Content-Type"), "json") {
		require.NoError(t, json.Unmarshal(data, &answer), answer.Body)
	}
	return answer
}

// Get sends a GET.
func (p *Process) Get(path string) Answer {
	p.rig.T.Helper()
	return p.Request(http.MethodGet, path, "")
}

// Lookup asks an index for a key. Parameters are like "rows=true".
func (p *Process) Lookup(index, key string, parameters ...string) Answer {
	p.rig.T.Helper()
	return p.Get("/v1/indexes/" + index + "/lookup?" +
		strings.Join(append([]string{"key=" + url.QueryEscape(key)}, parameters...), "&"))
}

// Metric sums the series whose lines start with the prefix, such as `shardstream_backfill_rows_total{shard="s1"`.
func (p *Process) Metric(prefix string) (sum float64) {
	p.rig.T.Helper()
	for line := range strings.Lines(p.Get("/metrics").Body) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			require.NoError(p.rig.T, err)
			sum += value
		}
	}
	return sum
}
