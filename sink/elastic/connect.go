package elastic

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"

	"github.com/shardstream/shardstream/internal/config"
)

// newClient uses the bare transport, because the stock client refuses OpenSearch.
func newClient(cfg *config.Search) (*client, error) {
	address, err := endpoint(cfg)
	if err != nil {
		return nil, err
	}
	username, password := cfg.Username, cfg.Password
	if username == "" && address.User != nil {
		username = address.User.Username()
		password, _ = address.User.Password()
	}
	address.User = nil // errors quote the URL

	connections := http.DefaultTransport.(*http.Transport).Clone()
	connections.MaxIdleConnsPerHost = 2 * requestsInFlight
	connections.DisableCompression = true // it would cost the server more than a scan does
	if connections.TLSClientConfig, err = (&config.TLS{CAFile: cfg.CAFile}).Client(); err != nil {
		return nil, fmt.Errorf("search.ca_file: %w", err)
	}
	transport, err := elastictransport.NewClient(
		elastictransport.WithURLs(address),
		elastictransport.WithBasicAuth(username, password),
		elastictransport.WithAPIKey(cfg.APIKey),
		elastictransport.WithTransport(expectContinue{connections}),
		elastictransport.WithUserAgent("shardstream"),
		elastictransport.WithDisableRetry(), // its retries have no backoff
	)
	return &client{transport: transport, connections: connections, retryLimit: retryLimit}, err
}

// expectContinue sends "Expect: 100-continue" with a very large request, so that the server can refuse it before the
// body is sent. Otherwise the server hangs up during the upload, and its 413 is lost. The request also asks to close
// the connection, because Go sends even a refused body on a connection that it means to reuse.
type expectContinue struct{ http.RoundTripper }

func (t expectContinue) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.ContentLength > requestBytes {
		req = req.Clone(req.Context())
		req.Header.Set("Expect", "100-continue")
		req.Close = true
	}
	return t.RoundTripper.RoundTrip(req)
}

func endpoint(cfg *config.Search) (*url.URL, error) {
	if cfg.CloudID != "" {
		return cloudEndpoint(cfg.CloudID)
	}
	address, err := url.Parse(strings.TrimRight(cfg.URL, "/"))
	if err != nil || address.Host == "" {
		return nil, errors.New("search.url is not a URL such as http://127.0.0.1:9200")
	}
	return address, nil
}

// cloudEndpoint reads label:base64(domain[:port]$elasticsearch[:port]$kibana).
func cloudEndpoint(id string) (*url.URL, error) {
	malformed := errors.New("search.cloud_id is malformed: copy it again from the deployment's page")
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(id[strings.LastIndexByte(id, ':')+1:], "="))
	parts := strings.Split(string(decoded), "$")
	if err != nil || len(parts) < 2 {
		return nil, malformed
	}
	domain, sharedPort, _ := strings.Cut(parts[0], ":")
	cluster, port, _ := strings.Cut(parts[1], ":")
	host := cluster + "." + domain + ":" + cmp.Or(port, sharedPort, "443")
	address, err := url.Parse("https://" + host)
	if err != nil || domain == "" || cluster == "" || address.Host != host {
		return nil, malformed
	}
	return address, nil
}
