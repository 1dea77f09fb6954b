package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/status"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/status/page"
	"github.com/shardstream/shardstream/gsi/api"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/telemetry"
)

// route points the HTTP server at a pipeline, and gives the watcher of the placement that its lookups use.
func (r *Process) route(ctx context.Context, p *pipeline.Pipeline) *control.Watcher {
	log := r.Log.With().Str("role", "api").Logger()
	server := &api.Server{Config: p.Config, Placement: control.NewWatcher(p.Control, p.Config), Log: log}
	if r.has("api") {
		server.Placement = p.Placement(ctx)
		server.Finder, server.Keys = p.Finder(server.Placement), p.KeyPrinter()
		monitor := status.NewMonitor(ctx, p)
		server.Metrics, server.Pages = telemetry.With(monitor.Metrics), page.Routes(monitor.PageData)
	}
	r.handler.Store(new(server.Handler()))
	return server.Placement
}

// serve listens, if the process has an address, and hands each request to the current pipeline.
func (r *Process) serve(certificate *config.ServerTLS) (stop func(), err error) {
	if r.Listen == "" {
		return func() {}, nil
	}
	secure, err := certificate.Server()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", r.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen or api.listen", err)
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			(*r.handler.Load()).ServeHTTP(w, req)
		}),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       2 * time.Minute,
		WriteTimeout:      2 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(zerolog.NewSlogHandler(r.Log), slog.LevelWarn),
	}
	r.Log.Info().Stringer("address", listener.Addr()).Bool("tls", secure != nil).Msg("listening")
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			r.Log.Error().Err(err).Msg("the HTTP server has stopped")
		}
	}()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close() // the process is ending
		}
	}, nil
}
