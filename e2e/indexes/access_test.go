package indexes_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const twoIndexes = `{a: {table: users, columns: [email], unique: true}, b: {table: users, columns: [name]}}`

func TestATokenHasOnlyItsRights(t *testing.T) {
	t.Parallel()
	r := newRig(t, loginsSchema, twoIndexes)
	r.Set("placement", "{ring: {}}")
	r.Set("api.tokens", `[admin, {token: scrape, allow: [metrics]}, {token: ops, allow: [status, placement]},
		{token: app, allow: [lookup], indexes: [a]}, {token: reader, allow: [lookup, rows]},
		{token: signup, allow: [claims], indexes: [a]}]`)
	api := r.Up()
	for request, allowed := range map[string]string{
		"GET /metrics":                   "admin scrape",
		"GET /":                          "admin ops",
		"GET /v1/status":                 "admin ops",
		"GET /v1/placement":              "admin ops",
		"GET /v1/route?key=1":            "admin ops",
		"GET /openapi.yaml":              "admin scrape ops app reader signup",
		"GET /v1/indexes/a/lookup?key=x": "admin app reader",
		"GET /v1/indexes/a/lookup?key=x&mode=scatter":         "admin app reader",
		"GET /v1/indexes/a/lookup?key=x&rows=true":            "admin reader",
		"GET /v1/indexes/b/lookup?key=x":                      "admin reader",
		`POST /v1/indexes/a/lookup?rows=1 {"keys":["x"]}`:     "admin reader",
		`POST /v1/indexes/a/claims {"key":"x","owner":[1,1]}`: "admin signup",
		"DELETE /v1/indexes/a/claims?key=y&owner=1&owner=1":   "admin signup",
	} {
		parts := append(strings.Fields(request), "")
		var passed []string
		for _, token := range strings.Fields("admin scrape ops app reader signup") {
			answer := api.Request(parts[0], parts[1], parts[2], "Authorization", "Bearer "+token)
			if answer.Status < 300 {
				passed = append(passed, token)
			} else {
				requireStatus(t, http.StatusForbidden, "this token", answer)
			}
		}
		require.Equal(t, allowed, strings.Join(passed, " "), request)
	}
}

// upload sends the start of a batch that is said to have some length.
func upload(t *testing.T, api *rig.Process, length int, start string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(api.URL(), "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	// The server may answer and hang up before it has read all of this.
	_, _ = fmt.Fprintf(conn, "POST /v1/indexes/a/lookup HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n",
		length)
	_, _ = io.Copy(conn, strings.NewReader(start))
	return conn
}

// statusOn is 0 if the connection was reset first.
func statusOn(conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

const bodyLimit = 4 << 20

func TestABodyIsRefusedAsItIsRead(t *testing.T) {
	t.Parallel()
	api := newRig(t, loginsSchema, twoIndexes).Up()
	require.Equal(t, http.StatusRequestEntityTooLarge, statusOn(upload(t, api, bodyLimit+1, "")))
	for _, start := range []string{`{"keys": [`, `{"keys": [[`} {
		require.Equal(t, http.StatusBadRequest, statusOn(upload(t, api, bodyLimit, start+strings.Repeat(`"",`, 2000))),
			"the rest is not waited for")
	}
}
