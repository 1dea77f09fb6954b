package api

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/claims"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/config"
)

func FuzzRequestsAreParsedWithinLimitsOrRefusedAsTheCallersFault(f *testing.F) {
	f.Add("key=a%2Bb&key=c+d&limit=5&rows=1&after=s1:0/1&after=s2:A/B&mode=scatter&timeout=1s&max_staleness=1m", "")
	f.Add("allow_incomplete=true&cursor=MTQy", `{"keys": ["a", ["b", "c"], []]}`)
	f.Add("after=s1:0/1", `{"key": "a", "owner": ["1", "2"], "ttl": "1s"}`)
	f.Add("order=desc&gte=1&prefix=", `{"keys": [1e400, [true, -0.10]], "table": "t"}`)
	f.Add("key=%&timeout=-1s;", `{"keys": [null, {}]} {`)
	server := &Server{Config: &config.Config{}}
	f.Fuzz(func(t *testing.T, query, body string) {
		request := func(method string) *http.Request {
			r := httptest.NewRequest(method, "/", strings.NewReader(body))
			r.URL.RawQuery = query
			return r
		}
		w, memory := httptest.NewRecorder(), &traffic.Account{}
		accepted := func(o options, err error) bool {
			if err != nil {
				require.Contains(t, []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge},
					server.problemOf(request(http.MethodGet), err).Status)
				return false
			}
			require.True(t, o.timeout > 0 && o.timeout <= maxTimeout)
			return true
		}
		if o, err := server.parseLookup(w, request(http.MethodGet), memory); accepted(o, err) &&
			o.Keys != nil {
			given, _ := url.ParseQuery(query)
			require.Equal(t, [][]string{given["key"]}, o.Keys)
		}
		accepted(server.parseLookup(w, request(http.MethodPost), memory))
		accepted(server.parseRelease(w, request(http.MethodDelete), memory))
		if o, err := server.parseClaim(w, request(http.MethodPost), memory); accepted(o, err) {
			require.True(t, o.ttl > 0 && o.ttl <= claims.MaxTTL)
		}
	})
}
