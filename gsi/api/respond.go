package api

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// countedBytes is a size of body up to which net/http sets Content-Length itself, more cheaply than a handler can.
const countedBytes = 1 << 10

var jsonType, noStore = []string{"application/json"}, []string{"no-store"}

// operation is one kind of request on an index.
type operation struct {
	parse func(*Server, http.ResponseWriter, *http.Request) (options, error)
	// run gives a status and a JSON body, which may be empty.
	run     func(*Server, context.Context, options) (status int, body []byte, err error)
	seconds *prometheus.HistogramVec
}

// respond serves a request, and times it.
func (s *Server) respond(w http.ResponseWriter, r *http.Request, op operation) {
	started := time.Now()
	status, body, err := s.perform(w, r, op)
	switch {
	case err != nil:
		p := s.problemOf(r, err)
		status = p.Status
		writeProblem(w, p)
	case len(body) == 0:
		w.WriteHeader(status)
	default:
		header := w.Header()
		header["Content-Type"], header["Cache-Control"] = jsonType, noStore
		if len(body) > countedBytes {
			header["Content-Length"] = []string{strconv.Itoa(len(body))}
		}
		w.WriteHeader(status)
		_, _ = w.Write(body) // fails only if the client has gone
	}
	index := r.PathValue("index")
	if _, known := s.Config.GSI.Indexes[index]; !known {
		index = "" // callers must not be able to add labels
	}
	op.seconds.WithLabelValues(index, strconv.Itoa(status)).Observe(time.Since(started).Seconds())
}

func (s *Server) perform(w http.ResponseWriter, r *http.Request, op operation) (int, []byte, error) {
	o, err := op.parse(s, w, r)
	if err != nil {
		return 0, nil, err
	}
	ctx, cancel := s.contextOf(r, &o)
	defer cancel()
	return op.run(s, ctx, o)
}

// contextOf ends at the request's timeout and, unless it shares its deadline, when the client hangs up.
func (s *Server) contextOf(r *http.Request, o *options) (context.Context, context.CancelFunc) {
	if o.sharesDeadline {
		return s.deadlines.within(o.timeout)
	}
	return context.WithTimeout(r.Context(), o.timeout)
}
