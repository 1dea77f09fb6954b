package api

import (
	"errors"
	"net/http"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
)

const maxRouteKeys = 1000

// serveRoute answers with the owners of some shard keys, for a router that does not compile the placement itself.
func (s *Server) serveRoute(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	var answer struct {
		Epoch  int64           `json:"epoch"`
		Routes []control.Route `json:"routes"`
	}
	keys, err := routeKeys(r)
	if err == nil {
		answer.Routes, answer.Epoch, err = s.Placement.Route(r.Context(), s.Keys, keys)
	}
	if usage, refused := errors.AsType[blame.Usage](err); refused {
		err = badRequest("%v", usage)
	} else if errors.Is(err, control.ErrUnconfirmed) {
		err = refusal(http.StatusServiceUnavailable, err.Error())
	}
	if err != nil {
		writeProblem(w, s.problemOf(r, err))
		return
	}
	writeJSON(w, answer)
}

func routeKeys(r *http.Request) ([]string, error) {
	params, err := parseQuery(r, []string{"key"})
	switch keys := params["key"]; {
	case err != nil:
		return nil, err
	case len(keys) == 0:
		return nil, badRequest("no key was given: ask like /v1/route?key=42")
	case len(keys) > maxRouteKeys:
		return nil, badRequest("%d keys are more than the limit of %d", len(keys), maxRouteKeys)
	default:
		return keys, nil
	}
}
