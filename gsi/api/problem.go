package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi"
)

// problem is an RFC 9457 document.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Complete is given, as false, with Lagging.
	Complete *bool     `json:"complete,omitempty"`
	Lagging  []gsi.Lag `json:"lagging,omitempty"`
}

func (p problem) Error() string { return p.Detail }

func writeProblem(w http.ResponseWriter, p problem) {
	if p.Type == "" {
		p.Type, p.Title = "about:blank", http.StatusText(p.Status)
	}
	if p.Status == http.StatusServiceUnavailable || p.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the client has gone
}

func incomplete(lagging []gsi.Lag, detail string) problem {
	return problem{
		Type: "urn:shardstream:incomplete", Title: "The index is incomplete", Status: http.StatusServiceUnavailable,
		Detail: detail, Complete: new(false), Lagging: lagging,
	}
}

// failureLog keeps an outage from writing a line for each request.
var failureLog = &zerolog.BurstSampler{Burst: 5, Period: time.Second}

func (s *Server) problemOf(r *http.Request, err error) problem {
	if p, ok := errors.AsType[problem](err); ok {
		return p
	}
	if bad, ok := errors.AsType[gsi.BadQuery](err); ok {
		return badRequest("%v", bad)
	}
	if lagging, ok := errors.AsType[gsi.Incomplete](err); ok {
		return incomplete(lagging, "the index is loading or behind a shard, so it cannot tell whether the key is free; try again")
	}
	switch {
	case errors.Is(err, gsi.ErrNoIndex):
		return problem{Status: http.StatusNotFound, Detail: fmt.Sprintf("no such index; there are %q", s.Config.IndexNames())}
	case errors.Is(err, gsi.ErrTaken):
		return problem{Type: "urn:shardstream:taken", Title: "The key is taken", Status: http.StatusConflict, Detail: err.Error()}
	case errors.Is(err, gsi.ErrReserved):
		return problem{Type: "urn:shardstream:reserved", Title: "The key is reserved", Status: http.StatusConflict, Detail: err.Error()}
	case errors.As(err, new(gsi.Overloaded)):
		return problem{Status: http.StatusTooManyRequests, Detail: err.Error()}
	case errors.As(err, new(gsi.NotReached)):
		return problem{Type: "urn:shardstream:not-reached", Title: "The write has not arrived", Status: http.StatusGatewayTimeout, Detail: err.Error()}
	}
	if r.Context().Err() == nil {
		log := s.Log.Sample(failureLog)
		log.Error().Err(err).Str("route", r.Pattern).Msg("request failed")
	}
	return problem{Status: http.StatusServiceUnavailable, Detail: err.Error()}
}
