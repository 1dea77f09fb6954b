package production_test

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
)

func basic(password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+password))
}

func TestEveryRouteButTheProbesRefusesARequestWithoutAToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Set("api.tokens", "[old-token, %s]", token)
	api, worker := r.Start("--roles", "api"), r.Start("--roles", "reshard", "--listen", "127.0.0.1:0")
	const index = "/v1/indexes/merchants_by_email"
	paths := []string{
		"/", "/assets/page.js", "/v1/status", "/metrics", "/openapi.yaml", "/v1/placement", "/no/such/route",
		index + "/lookup?key=a", index + "/claims", index + "/claims/1", index + "/duplicates",
	}
	for _, process := range []*rig.Process{api, worker} {
		for _, path := range paths {
			for _, method := range []string{
				http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions,
			} {
				for _, wrong := range []string{"", "Bearer", "Bearer wrong", token, basic(""), basic("wrong")} {
					require.Equal(t, http.StatusUnauthorized, process.Request(method, path, "", "Authorization",
						wrong).Status, "%s %s with %q", method, path, wrong)
				}
			}
		}
		for _, probe := range []string{"/livez", "/readyz", "/healthz"} {
			require.Equal(t, http.StatusOK, process.Get(probe).Status)
		}
	}

	for _, right := range []string{"Bearer " + token, "bearer old-token", basic(token)} {
		require.Equal(t, http.StatusOK, api.Request(http.MethodGet, "/", "", "Authorization", right).Status)
		require.Equal(t, http.StatusOK, worker.Request(http.MethodGet, "/metrics", "", "Authorization", right).Status)
		require.Equal(t, http.StatusNotFound, worker.Request(http.MethodGet, "/", "", "Authorization", right).Status)
	}
	// A browser repeats a password unasked, so it must not be good for a write.
	require.Equal(t, http.StatusUnauthorized,
		api.Request(http.MethodPost, index+"/claims", "{}", "Authorization", basic(token)).Status)
}

func TestTheAPIServesHTTPSAndLoadsARenewedCertificate(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Set("api.tls", "{cert_file: api.crt}")
	require.Contains(t, r.Try("run").Stderr, "api.tls.key_file: is missing")
	r.Set("api.tls", "{cert_file: api.crt, key_file: api.key}")
	require.Contains(t, r.Try("run").Stderr, "read api.tls.cert_file")

	first, second := stack.NewAuthority(), stack.NewAuthority()
	writePair(r, "api", first.Issue("api"))
	api := r.Start("--roles", "api")
	status, _ := ask(t, first.Client(), httpsURL(api)+"/readyz", "")
	require.Equal(t, http.StatusOK, status)
	require.Equal(t, http.StatusBadRequest, api.Get("/readyz").Status)

	writePair(r, "api", second.Issue("api"))
	rig.Until(t, "the new certificate is served", func() bool {
		response, err := second.Client().Get(httpsURL(api) + "/readyz")
		return err == nil && response.Body.Close() == nil
	})
	for line := range strings.Lines(api.Log()) {
		require.True(t, strings.HasPrefix(line, "{"), "not JSON: %s", line)
	}
}
