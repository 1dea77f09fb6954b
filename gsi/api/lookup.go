package api

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	lookupSeconds     = telemetry.Seconds("lookup_seconds", "Time to answer a lookup.", "index", "status")
	jsonType, noStore = []string{"application/json"}, []string{"no-store"}
)

// countedBytes is a size of body that net/http gives its Content-Length by itself, which is cheaper than a header of ours.
const countedBytes = 1 << 10

// action gives a status and a JSON body, which may be empty.
type action func(http.ResponseWriter, *http.Request) (status int, body []byte, err error)

// respond runs an action on an index, and times it.
func (s *Server) respond(w http.ResponseWriter, r *http.Request, seconds *prometheus.HistogramVec, act action) {
	started := time.Now()
	status, body, err := act(w, r)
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
		_, _ = w.Write(body) // the client has gone
	}
	index := r.PathValue("index")
	if _, known := s.Config.GSI.Indexes[index]; !known {
		index = "" // callers must not be able to add labels
	}
	seconds.WithLabelValues(index, strconv.Itoa(status)).Observe(time.Since(started).Seconds())
}

func (s *Server) lookup(w http.ResponseWriter, r *http.Request) {
	s.respond(w, r, lookupSeconds, s.find)
}

// contextOf ends with the client's connection, unless the lookup is one key's turn in a merged statement.
func (s *Server) contextOf(r *http.Request, o *options) (context.Context, context.CancelFunc) {
	if len(o.Keys) == 1 && len(o.After) == 0 && !o.Rows && !o.Scatter {
		return s.deadlines.within(o.timeout)
	}
	return context.WithTimeout(r.Context(), o.timeout)
}

func (s *Server) find(w http.ResponseWriter, r *http.Request) (int, []byte, error) {
	o, err := s.parseLookup(w, r)
	if err != nil {
		return 0, nil, err
	}
	ctx, cancel := s.contextOf(r, &o)
	defer cancel()
	answer, err := s.Finder.Find(ctx, o.Query)
	if err != nil {
		return 0, nil, err
	}
	for _, result := range answer.Results {
		if result.Unknown() && !o.allowIncomplete {
			return 0, nil, incomplete(result.Lagging,
				"there is no match so far, but a shard is loading, behind or silent, so there may be one; try again, or pass allow_incomplete=true")
		}
	}
	write := (*gsi.Answer).AppendSingle
	if r.Method == http.MethodPost {
		write = (*gsi.Answer).AppendBatch
	}
	return http.StatusOK, append(write(answer, make([]byte, 0, 512)), '\n'), nil
}
