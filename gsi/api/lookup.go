package api

import (
	"context"
	"net/http"

	"github.com/shardstream/shardstream/internal/telemetry"
)

var lookupSeconds = telemetry.Seconds("lookup_seconds", "Time to answer a lookup.", "index", "status")

func (s *Server) serveLookup(w http.ResponseWriter, r *http.Request) {
	s.respond(w, r, operation{(*Server).parseLookup, (*Server).runLookup, lookupSeconds})
}

func (s *Server) parseLookup(w http.ResponseWriter, r *http.Request) (o options, err error) {
	if r.Method != http.MethodPost {
		o, err = s.parseOptions(r, lookupParameters)
	} else if o, err = s.parseOptions(r, batchParameters); err == nil {
		o.batch = true
		var body struct {
			Keys []key `json:"keys"`
		}
		err = readJSON(w, r, &body, `{"keys": ["ann@example.com"]}`)
		for _, k := range body.Keys {
			o.Keys = append(o.Keys, k)
		}
	}
	o.sharesDeadline = len(o.Keys) == 1 && len(o.After) == 0 && !o.Rows && !o.Scatter
	return o, err
}

func (s *Server) runLookup(ctx context.Context, o options) (int, []byte, error) {
	answer, err := s.Finder.Find(ctx, o.Query)
	if err != nil {
		return 0, nil, err
	}
	for _, result := range answer.Results {
		if result.Unknown() && !o.allowIncomplete {
			return 0, nil, incomplete(result.Lagging, "there is no match so far, but a shard is loading, behind or "+
				"silent, so there may be one; try again, or pass allow_incomplete=true")
		}
	}
	if o.batch {
		return http.StatusOK, append(answer.AppendBatch(make([]byte, 0, 512)), '\n'), nil
	}
	return http.StatusOK, append(answer.AppendSingle(make([]byte, 0, 512)), '\n'), nil
}
