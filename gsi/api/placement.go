package api

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

const (
	defaultPlacementWait = 30 * time.Second
	maxPlacementWait     = time.Minute
)

// placement answers with a placement.Routing. With after_epoch it waits for a later one, and at the timeout gives the present one.
func (s *Server) placement(w http.ResponseWriter, r *http.Request) {
	query, after, wait := r.URL.Query(), int64(-1), defaultPlacementWait
	var err error
	if query.Has("after_epoch") {
		if after, err = strconv.ParseInt(query.Get("after_epoch"), 10, 64); err != nil {
			writeProblem(w, problem{Status: http.StatusBadRequest, Detail: "after_epoch takes the epoch of an earlier answer"})
			return
		}
	}
	if query.Has("timeout") {
		if wait, err = time.ParseDuration(query.Get("timeout")); err != nil || wait < 0 || wait > maxPlacementWait {
			writeProblem(w, problem{Status: http.StatusBadRequest, Detail: "timeout takes a duration of up to a minute, such as 30s"})
			return
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	w.Header().Set("Cache-Control", "no-store")
	routing := s.Placement.After(ctx, after).Routing
	routing.Pipeline = s.Config.Name
	writeJSON(w, routing)
}
