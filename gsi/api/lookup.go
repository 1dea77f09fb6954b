package api

import (
	"context"
	"net/http"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var lookupSeconds = telemetry.Seconds("lookup_seconds", "Time to answer a lookup.", "index", "status")

func (s *Server) serveLookup(w http.ResponseWriter, r *http.Request, bearer *config.Token) {
	s.respond(w, r, bearer, operation{(*Server).parseLookup, (*Server).runLookup, lookupSeconds})
}

func (s *Server) parseLookup(w http.ResponseWriter, r *http.Request, memory *traffic.Account) (o options, err error) {
	if r.Method != http.MethodPost {
		o, err = s.parseOptions(r, lookupParameters)
	} else if o, err = s.parseOptions(r, batchParameters); err == nil {
		o.batch = true
		err = readJSON(w, r, memory, `{"keys": ["ann@example.com"]}`, func(b body, member string) (err error) {
			if member != "keys" {
				return unknownMember(member)
			}
			o.Keys, err = b.readKeys()
			return err
		})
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
	room := make([]byte, 0, 512+o.Memory.Taken())
	if o.batch {
		return http.StatusOK, append(answer.AppendBatch(room), '\n'), nil
	}
	return http.StatusOK, append(answer.AppendSingle(room), '\n'), nil
}
