package api

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// servePlacement answers with a placement.Routing. With after_epoch it waits for a later epoch,
// and gives the present one at the timeout.
func (s *Server) servePlacement(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	// A parameter's first value is the one that counts, so these are defaults.
	query.Add("after_epoch", "-1")
	query.Add("timeout", "30s")
	after, badEpoch := strconv.ParseInt(query.Get("after_epoch"), 10, 64)
	wait, badTimeout := time.ParseDuration(query.Get("timeout"))
	switch {
	case badEpoch != nil:
		writeProblem(w, badRequest("after_epoch takes the epoch of an earlier answer"))
	case badTimeout != nil || wait < 0 || wait > maxTimeout:
		writeProblem(w, badRequest("timeout takes a duration of up to a minute, such as 30s"))
	default:
		ctx, cancel := context.WithTimeout(r.Context(), wait)
		defer cancel()
		w.Header().Set("Cache-Control", "no-store")
		s.Placement.After(ctx, after)
		if err := s.Placement.Doubt(); err != nil {
			writeProblem(w, refusal(http.StatusServiceUnavailable, err.Error()))
			return
		}
		routing := s.Placement.Placement().Routing // read after Doubt, which may have ended meanwhile
		routing.Pipeline = s.Config.Name
		writeJSON(w, routing.Body(r.URL.Query().Has("after_epoch")))
	}
}
