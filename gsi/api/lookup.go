package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	lookupSeconds = telemetry.Seconds("lookup_seconds", "Time to answer a lookup.", "index", "status")
	// failureLog keeps an outage from writing a line for each request.
	failureLog = &zerolog.BurstSampler{Burst: 5, Period: time.Second}
)

func (s *Server) lookup(w http.ResponseWriter, r *http.Request) {
	started, status := time.Now(), http.StatusOK
	body, err := s.answer(w, r)
	if err != nil {
		p := s.problemOf(r, err)
		status = p.Status
		writeProblem(w, p)
	} else {
		header := w.Header()
		header["Content-Type"], header["Cache-Control"] = jsonType, noStore
		header["Content-Length"] = []string{strconv.Itoa(len(body))}
		_, _ = w.Write(body) // the client has gone
	}
	index := r.PathValue("index")
	if _, known := s.Config.GSI.Indexes[index]; !known {
		index = "" // callers must not be able to add labels
	}
	lookupSeconds.WithLabelValues(index, strconv.Itoa(status)).Observe(time.Since(started).Seconds())
}

var jsonType, noStore = []string{"application/json"}, []string{"no-store"}

func (s *Server) answer(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	q, err := s.parseLookup(w, r)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), q.timeout)
	defer cancel()
	answer, err := s.Finder.Find(ctx, q.Query)
	if err != nil {
		return nil, err
	}
	for _, result := range answer.Results {
		if result.Unknown() && !q.allowIncomplete {
			return nil, incomplete(result.Lagging)
		}
	}
	body := make([]byte, 0, 512)
	if r.Method == http.MethodPost {
		return append(answer.AppendBatch(body), '\n'), nil
	}
	return append(answer.AppendSingle(body), '\n'), nil
}

func (s *Server) problemOf(r *http.Request, err error) problem {
	if p, ok := errors.AsType[problem](err); ok {
		return p
	}
	if bad, ok := errors.AsType[gsi.BadQuery](err); ok {
		return badRequest("%v", bad)
	}
	if errors.Is(err, gsi.ErrNoIndex) {
		return problem{Status: http.StatusNotFound, Detail: fmt.Sprintf("no such index; there are %q", s.Config.IndexNames())}
	}
	if r.Context().Err() == nil {
		log := s.Log.Sample(failureLog)
		log.Error().Err(err).Msg("lookup failed")
	}
	return problem{Status: http.StatusServiceUnavailable, Detail: err.Error()}
}
