package admin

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

	"github.com/shardstream/shardstream/internal/config"
)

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
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { (*r.handler.Load()).ServeHTTP(w, req) }),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, WriteTimeout: 2 * time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(zerolog.NewSlogHandler(r.Log), slog.LevelWarn),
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
