// Package api is the HTTP server: lookups, claims, placement, health and metrics.
//
// It parses requests, and turns the answers and errors of packages lookup and claims into responses.
// Read server.go first, which lists the routes. openapi.yaml describes them for callers.
package api

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi/claims"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/shardkey"
	"github.com/shardstream/shardstream/internal/telemetry"
)

// stallLimit is how long a loop may make no progress before /healthz fails. It is ten heartbeats.
const stallLimit = 10 * time.Second

//go:embed openapi.yaml
var openAPI []byte

// Server is what the handlers need. Fill it in, and then call Handler once.
type Server struct {
	Config *config.Config
	// Finder is nil in a process without the api role, which serves only health and metrics.
	Finder    *lookup.Finder
	Placement *control.Watcher
	// Keys is needed where Finder is.
	Keys *shardkey.Printer
	// Metrics are the process's own if this is nil.
	Metrics prometheus.Gatherer
	// Pages are more routes to GET, by pattern. They need the right status.
	Pages map[string]http.HandlerFunc
	Log   zerolog.Logger

	claims    *claims.Service
	deadlines deadlines
	budget    traffic.Budget
}

// Handler serves all routes. Each but the health probes is behind guard.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	s.routes(func(path string, handler http.Handler, methods ...string) {
		for _, method := range methods {
			mux.Handle(method+" "+path, handler)
		}
		mux.Handle(path, s.guard(anyToken, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			writeProblem(w, refusal(http.StatusMethodNotAllowed, "use "+strings.Join(methods, " or ")))
		}))
	})
	mux.Handle("/", s.guard(anyToken, func(w http.ResponseWriter, _ *http.Request) {
		writeProblem(w, refusal(http.StatusNotFound,
			"no such route in this process; lookups are at /v1/indexes/{index}/lookup, in the api role"))
	}))
	return mux
}

func (s *Server) routes(route func(path string, handler http.Handler, methods ...string)) {
	route("/livez", http.HandlerFunc(alive), http.MethodGet)
	route("/readyz", http.HandlerFunc(alive), http.MethodGet)
	route("/healthz", http.HandlerFunc(s.health), http.MethodGet)
	metrics := cmp.Or[prometheus.Gatherer](s.Metrics, telemetry.Registry)
	serveMetrics := promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}).ServeHTTP
	route("/metrics", s.guard(config.Metrics, serveMetrics), http.MethodGet)
	for path, page := range s.Pages {
		route(path, s.guard(config.Status, page), http.MethodGet)
	}
	if s.Finder != nil {
		s.claims, s.budget.Limit = claims.New(s.Config, s.Finder, s.Log), int64(s.Config.API.MaxMemory)
		route("/v1/indexes/{index}/lookup", s.guardWithToken(config.Lookup, s.serveLookup),
			http.MethodGet, http.MethodPost)
		route("/v1/indexes/{index}/claims", s.guardWithToken(config.Claims, s.serveClaims),
			http.MethodPost, http.MethodDelete)
		route("/v1/placement", s.guard(config.Placement, s.servePlacement), http.MethodGet)
		route("/v1/route", s.guard(config.Placement, s.serveRoute), http.MethodGet)
		route("/openapi.yaml", s.guard(anyToken, serveOpenAPI), http.MethodGet)
	}
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI) // fails only if the client has gone
}

func alive(w http.ResponseWriter, _ *http.Request) { writeJSON(w, map[string]string{"status": "ok"}) }

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	if stalled := telemetry.Stalled(stallLimit); len(stalled) > 0 {
		writeProblem(w, refusal(http.StatusServiceUnavailable, "no progress: "+strings.Join(stalled, ", ")))
		return
	}
	alive(w, r)
}

func writeJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
