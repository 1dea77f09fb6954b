// Package api is the HTTP server: lookups, claims, placement, health and metrics.
package api

import (
	_ "embed"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/telemetry"
)

// stallLimit is ten heartbeats.
const stallLimit = 10 * time.Second

//go:embed openapi.yaml
var openAPI []byte

// Server is what the handlers need.
type Server struct {
	Config *config.Config
	// Finder is nil in a process without the api role, which serves only health and metrics.
	Finder    *gsi.Finder
	Placement *control.Watcher
	// Metrics is the process's own if it is nil. Pages are more routes to GET, by pattern.
	Metrics prometheus.Gatherer
	Pages   map[string]http.HandlerFunc
	Log     zerolog.Logger

	deadlines deadlines
}

// Handler guards every route but the health probes.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	s.routes(func(path string, handler http.Handler, methods ...string) {
		for _, method := range methods {
			mux.Handle(method+" "+path, handler)
		}
		mux.Handle(path, s.guard(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			writeProblem(w, problem{Status: http.StatusMethodNotAllowed, Detail: "use " + strings.Join(methods, " or ")})
		}))
	})
	mux.Handle("/", s.guard(func(w http.ResponseWriter, _ *http.Request) {
		writeProblem(w, problem{Status: http.StatusNotFound, Detail: "no such route in this process; lookups are at /v1/indexes/{index}/lookup, in the api role"})
	}))
	return mux
}

func (s *Server) routes(route func(path string, handler http.Handler, methods ...string)) {
	route("/livez", http.HandlerFunc(alive), http.MethodGet)
	route("/readyz", http.HandlerFunc(alive), http.MethodGet)
	route("/healthz", http.HandlerFunc(s.health), http.MethodGet)
	metrics := s.Metrics
	if metrics == nil {
		metrics = telemetry.Registry
	}
	route("/metrics", s.guard(promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}).ServeHTTP), http.MethodGet)
	for path, page := range s.Pages {
		route(path, s.guard(page), http.MethodGet)
	}
	if s.Finder != nil {
		route("/v1/indexes/{index}/lookup", s.guard(s.lookup), http.MethodGet, http.MethodPost)
		route("/v1/indexes/{index}/claims", s.guard(s.claims), http.MethodPost, http.MethodDelete)
		route("/v1/placement", s.guard(s.placement), http.MethodGet)
		route("/openapi.yaml", s.guard(serveOpenAPI), http.MethodGet)
	}
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI) // the client has gone
}

func alive(w http.ResponseWriter, _ *http.Request) { writeJSON(w, map[string]string{"status": "ok"}) }

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	if stalled := telemetry.Stalled(stallLimit); len(stalled) > 0 {
		writeProblem(w, problem{Status: http.StatusServiceUnavailable, Detail: "no progress: " + strings.Join(stalled, ", ")})
		return
	}
	alive(w, r)
}

func writeJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}
