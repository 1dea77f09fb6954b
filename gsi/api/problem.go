package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi/claims"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/lookup"
)

// problem is an RFC 9457 document.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Complete is given, as false, with Lagging.
	Complete *bool        `json:"complete,omitempty"`
	Lagging  []lookup.Lag `json:"lagging,omitempty"`
}

func (p problem) Error() string { return p.Detail }

// refusal gives a problem that its status describes well enough.
func refusal(status int, detail string) problem {
	return problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail}
}

func badRequest(format string, args ...any) problem {
	return refusal(http.StatusBadRequest, fmt.Sprintf(format, args...))
}

// ofType gives the problem a type of its own, by which clients tell it from others of the same status.
func (p problem) ofType(name, title string) problem {
	return problem{Type: "urn:shardstream:" + name, Title: title, Status: p.Status, Detail: p.Detail}
}

func writeProblem(w http.ResponseWriter, p problem) {
	if p.Status == http.StatusServiceUnavailable || p.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the client has gone
}

func incomplete(lagging []lookup.Lag, detail string) problem {
	return problem{
		Type: "urn:shardstream:incomplete", Title: "The index is incomplete", Status: http.StatusServiceUnavailable,
		Detail: detail, Complete: new(false), Lagging: lagging,
	}
}

// failureLog keeps an outage from writing a line for each request.
var failureLog = &zerolog.BurstSampler{Burst: 5, Period: time.Second}

// problemOf turns an error into a response. It logs those that it does not know, which are failures of some server.
func (s *Server) problemOf(r *http.Request, err error) (p problem) {
	var bad lookup.BadQuery
	var lagging claims.Incomplete
	switch {
	case errors.As(err, &p):
		return p
	case errors.As(err, &bad):
		return badRequest("%v", err)
	case errors.As(err, &lagging):
		return incomplete(lagging,
			"the index is loading or behind a shard, so it cannot tell whether the key is free; try again")
	case errors.Is(err, lookup.ErrNoIndex):
		return refusal(http.StatusNotFound, fmt.Sprintf("no such index; there are %q", s.Config.IndexNames()))
	case errors.Is(err, claims.ErrTaken):
		return refusal(http.StatusConflict, err.Error()).ofType("taken", "The key is taken")
	case errors.Is(err, claims.ErrReserved):
		return refusal(http.StatusConflict, err.Error()).ofType("reserved", "The key is reserved")
	case errors.As(err, new(traffic.Overloaded)):
		return refusal(http.StatusTooManyRequests, err.Error())
	case errors.As(err, new(lookup.NotReached)):
		return refusal(http.StatusGatewayTimeout, err.Error()).ofType("not-reached", "The write has not arrived")
	case r.Context().Err() == nil:
		log := s.Log.Sample(failureLog)
		log.Error().Err(err).Str("route", r.Pattern).Msg("request failed")
	}
	return refusal(http.StatusServiceUnavailable, err.Error())
}
