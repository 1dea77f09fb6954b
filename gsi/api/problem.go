package api

import (
	"encoding/json"
	"net/http"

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
	if p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // the client has gone
}

func incomplete(lagging []gsi.Lag) problem {
	return problem{
		Type: "urn:shardstream:incomplete", Title: "The index is incomplete", Status: http.StatusServiceUnavailable,
		Detail:   "the index has no match, but is loading or behind a shard, so there may be one; try again, or pass allow_incomplete=true",
		Complete: new(false), Lagging: lagging,
	}
}
