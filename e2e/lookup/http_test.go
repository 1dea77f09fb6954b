package lookup_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const lookupPath, claimsPath = "/v1/indexes/by_email/lookup", "/v1/indexes/by_email/claims"

func TestBadRequestsGetProblemDocumentsAndLeaveNoKeyInMetrics(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Set("api.scatter", "")
	requireProblem(t, http.StatusServiceUnavailable, "shardstream setup",
		r.Start("--roles", "api").Lookup("by_email", "a"))
	r.Shards["s1"].Exec(`INSERT INTO people SELECT 0, n, 'wide', repeat('x', 1 << 20) FROM generate_series(1, 3) n`)
	api := r.Up()
	for query, detail := range map[string]string{
		"":                                     "no key",
		"key=a&key=b":                          "takes 1 values",
		"key=%zz":                              "percent-encode",
		"key=a;b":                              "percent-encode",
		"key=%00":                              "without NUL",
		"key=%ff":                              "UTF-8",
		"key=" + strings.Repeat("a", 64<<10+1): "at most 65536 bytes",
		"key=a&limit=0":                        "limit must be",
		"key=a&limit=1001":                     "limit must be",
		"key=a&limit=1&limit=2":                "once",
		"key=a&cursor=!":                       "cursor",
		"key=a&rows=yes":                       "true or false",
		"key=a&timeout=2m":                     "up to 1m",
		"key=a&max_staleness=-1s":              "duration",
		"key=a&after=s1":                       "a token is",
		"key=a&after=s9:0/1":                   "names shard",
		"key=a&mode=all":                       "index or scatter",
		"key=a&mode=scatter":                   "api.scatter",
		"key=a&row=true":                       "no such parameter",
	} {
		requireProblem(t, http.StatusBadRequest, detail, api.Get(lookupPath+"?"+query))
	}
	keys := func(key string, count int) string {
		return `{"keys": [` + strings.Repeat(`"`+key+`",`, count-1) + `"` + key + `"]}`
	}
	for body, detail := range map[string]string{
		``: "must be JSON", `{"keys": []}`: "no key", `{"keys": [{}]}`: "a key is a string",
		`{"keys": [null]}`: "a key is a string",
		`{"key": "a"}`:     "unknown field", `{"keys": ["a"]}}`: "more follows", "{\"keys\": [\"\xff\"]}": "UTF-8",
		keys("a", 1001): "limit of 1000", keys("wide", 30): "above 64 MiB",
	} {
		requireProblem(t, http.StatusBadRequest, detail,
			api.Request(http.MethodPost, lookupPath+"?rows=true&timeout=1m", body))
	}
	for body, detail := range map[string]string{
		`{"key": "a"}`: "no owner", `{"owner": "1"}`: "takes 1 values",
		`{"key": "a", "owner": "\u0000"}`:         "without NUL",
		`{"key": "a", "owner": "1", "ttl": "2h"}`: "up to 1h", `{"key": "a", "owner": "1"}`: "unique: true",
	} {
		requireProblem(t, http.StatusBadRequest, detail, api.Request(http.MethodPost, claimsPath, body))
	}
	requireProblem(t, http.StatusBadRequest, "no key", api.Request(http.MethodDelete, claimsPath+"?owner=1", ""))
	require.Len(t, api.Request(http.MethodPost, lookupPath, keys("a", 1000)).Results, 1000)
	requireProblem(t, http.StatusRequestEntityTooLarge, "4 MiB",
		api.Request(http.MethodPost, lookupPath, keys(strings.Repeat("a", 5000), 900)))
	requireProblem(t, http.StatusNotFound, "by_email", api.Lookup("secret", "a"))
	requireProblem(t, http.StatusNotFound, "no such route", api.Get("/v1/nothing"))
	refused := api.Request(http.MethodPut, lookupPath, "")
	requireProblem(t, http.StatusMethodNotAllowed, "GET or POST", refused)
	require.Equal(t, "GET, POST", refused.Header.Get("Allow"))

	require.Empty(t, holders(t, api.Lookup("by_email", "secret@example.com")))
	require.EqualValues(t, 2, api.Metric(`shardstream_lookup_seconds_count{index="by_email",status="200"`))
	require.EqualValues(t, 1, api.Metric(`shardstream_lookup_seconds_count{index="",status="404"`))
	require.NotContains(t, api.Get("/metrics").Body, "secret")
	require.Equal(t, http.StatusOK, api.Get("/healthz").Status)
}

func TestOnlyProbesAnswerWithoutAToken(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Must("setup")
	// 192.0.2.1 is set aside for documentation, so that nothing could listen there if the rule failed.
	refused := r.Try("run", "--roles", "api", "--listen", "192.0.2.1:8080")
	require.Equal(t, 2, refused.Status)
	require.Contains(t, refused.Output(), "set api.tokens")
	open := r.Start("--roles", "api")
	requireProblem(t, http.StatusForbidden, "Host",
		open.Request(http.MethodGet, lookupPath+"?key=a", "", "Host", "shop.example"))
	require.Equal(t, http.StatusOK, open.Request(http.MethodGet, "/metrics", "", "Host", "localhost:1").Status)

	r.Set("api.tokens", "[first-secret, second-secret]")
	api := r.Start("--roles", "api")
	for _, path := range []string{
		"/", "/metrics", "/openapi.yaml", "/v1/placement", "/v1/status", lookupPath, claimsPath, "/nothing",
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			for _, given := range []string{"", "Bearer", "Bearer first", "Basic first-secret", "first-secret"} {
				answer := api.Request(method, path, "", "Authorization", given)
				requireProblem(t, http.StatusUnauthorized, "api.tokens", answer)
				require.Equal(t, "Bearer", answer.Header.Get("WWW-Authenticate"))
			}
		}
	}
	for _, given := range []string{"Bearer first-secret", "bearer second-secret"} {
		answer := api.Request(http.MethodGet, lookupPath+"?key=a&allow_incomplete=true", "", "Authorization",
			given, "Host", "shop.example")
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}
	for _, path := range []string{"/livez", "/readyz", "/healthz"} {
		require.Equal(t, http.StatusOK, api.Get(path).Status)
	}
	require.NotContains(t, api.Log(), "-secret")
}
