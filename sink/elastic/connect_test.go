package elastic

import (
	"encoding/base64"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
)

func TestLogsInOverTLSAndNeverShowsTheSecret(t *testing.T) {
	t.Parallel()
	f := unprepared(t, "guarded", notes, config.SearchTable{})
	guard := httptest.NewUnstartedServer(http.StripPrefix("/prefix",
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			if user+" "+password != "ann s3cret@" &&
				!strings.EqualFold(r.Header.Get("Authorization"), "ApiKey s3cret") {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			f.server.ServeHTTP(w, r)
		})))
	guard.Config.ErrorLog = log.New(io.Discard, "", 0)
	guard.StartTLS()
	defer guard.Close()
	ca, address := filepath.Join(t.TempDir(), "ca.pem"), guard.URL+"/prefix/"
	require.NoError(t,
		os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: guard.Certificate().Raw}), 0o600))
	as := func(user string) string { return strings.Replace(address, "//", "//"+user+"@", 1) }

	for _, c := range []struct {
		search config.Search
		fails  string
	}{
		{search: config.Search{URL: address, CAFile: ca, Username: "ann", Password: "s3cret@"}},
		{search: config.Search{URL: as("ann:s3cret%40"), CAFile: ca}},
		{search: config.Search{URL: address, CAFile: ca, APIKey: "s3cret"}},
		{config.Search{URL: as("bob:s3cret"), CAFile: ca}, "check search.username"},
		{config.Search{URL: as("ann:s3cret%40")}, "search.ca_file"},
		{config.Search{URL: as("ann:s3cret%")}, "not a URL"},
		{config.Search{URL: address, CAFile: ca + ".missing"}, "search.ca_file"},
	} {
		targets, err := Kind.Open(&config.Config{Name: "guarded", Search: &c.search}, nil)
		if err == nil {
			_, err = targets[0].Prepare(t.Context())
			targets[0].Close()
		}
		if c.fails == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, c.fails)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func cloudID(text string) string {
	return "my:label:" + base64.StdEncoding.EncodeToString([]byte(text))
}

func TestCloudIDGivesTheClustersAddress(t *testing.T) {
	for text, want := range map[string]string{
		"cloud.example$abc$kibana":           "https://abc.cloud.example:443",
		"cloud.example:9243$abc$kibana":      "https://abc.cloud.example:9243",
		"cloud.example:9243$abc:9244$kibana": "https://abc.cloud.example:9244",
	} {
		address, err := endpoint(&config.Search{CloudID: cloudID(text)})
		require.NoError(t, err)
		require.Equal(t, want, address.String())
	}
	for _, id := range []string{"label:!", cloudID("cloud.example"), cloudID("$abc"), cloudID("cloud.example/x$abc")} {
		_, err := cloudEndpoint(id)
		require.ErrorContains(t, err, "search.cloud_id is malformed")
	}
}

func FuzzCloudIDIsAHostOrAnError(f *testing.F) {
	f.Add("cloud.example:9243$abc$kibana")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = cloudEndpoint(text)
		if address, err := cloudEndpoint(cloudID(text)); err == nil {
			require.Equal(t, "https", address.Scheme)
			require.Empty(t, address.Path)
			require.Nil(t, address.User)
		}
	})
}
