package api

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/config"
)

// countedBytes is a size of body up to which net/http sets Content-Length itself, more cheaply than a handler can.
const countedBytes = 1 << 10

var jsonType, noStore = []string{"application/json"}, []string{"no-store"}

// operation is one kind of request on an index.
type operation struct {
	parse func(*Server, http.ResponseWriter, *http.Request, *traffic.Account) (options, error)
	// run gives a status and a JSON body, which may be empty.
	run     func(*Server, context.Context, options) (status int, body []byte, err error)
	seconds *prometheus.HistogramVec
}

// memory counts what a request takes, until its response has been written.
type memory struct{ body, answer traffic.Account }

func (m *memory) close() {
	m.body.Close()
	m.answer.Close()
}

// respond serves a request, and times it.
func (s *Server) respond(w http.ResponseWriter, r *http.Request, bearer *config.Token, op operation) {
	started := time.Now()
	memory := &memory{traffic.Account{Budget: &s.budget}, traffic.Account{Budget: &s.budget}}
	defer memory.close()
	status, body, err := s.perform(w, r, bearer, op, memory)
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

func (s *Server) perform(
	w http.ResponseWriter, r *http.Request, bearer *config.Token, op operation, m *memory,
) (int, []byte, error) {
	if bearer != nil && !bearer.Covers(r.PathValue("index")) {
		return 0, nil, refusal(http.StatusForbidden,
			fmt.Sprintf("this token is only for the indexes %q", bearer.Indexes))
	}
	o, err := op.parse(s, w, r, &m.body)
	switch {
	case err != nil:
		return 0, nil, err
	case o.Rows && !allows(bearer, config.Rows):
		return 0, nil, lacksRight(config.Rows)
	}
	o.Memory = &m.answer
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
