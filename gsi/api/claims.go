package api

import (
	"context"
	"net/http"

	"github.com/shardstream/shardstream/gsi/claims"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var claimSeconds = telemetry.Seconds("claim_seconds", "Time to answer a claim or a release.", "index", "status")

func (s *Server) serveClaims(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodDelete {
		s.respond(w, r, operation{(*Server).parseRelease, (*Server).runRelease, claimSeconds})
	} else {
		s.respond(w, r, operation{(*Server).parseClaim, (*Server).runClaim, claimSeconds})
	}
}

func (s *Server) parseClaim(w http.ResponseWriter, r *http.Request) (options, error) {
	o, err := s.parseOptions(r, claimParameters)
	if err != nil {
		return o, err
	}
	body := struct {
		Key   key    `json:"key"`
		Owner key    `json:"owner"`
		Shard string `json:"shard"`
		TTL   string `json:"ttl"`
	}{TTL: claims.DefaultTTL.String()}
	if err := readJSON(w, r, &body, `{"key": "ann@example.com", "owner": "42", "ttl": "10s"}`); err != nil {
		return o, err
	}
	o.Keys, o.owner, o.shard = [][]string{body.Key}, body.Owner, body.Shard
	if o.ttl, err = parseDuration(body.TTL, claims.MaxTTL); err != nil {
		return o, badRequest("ttl: %v", err)
	}
	return o, nil
}

func (s *Server) parseRelease(_ http.ResponseWriter, r *http.Request) (options, error) {
	o, err := s.parseOptions(r, releaseParameters)
	if err == nil && o.Keys == nil {
		return o, badRequest("no key was given")
	}
	return o, err
}

func (o *options) claimRequest() claims.Request {
	return claims.Request{
		Index: o.Index, Key: o.Keys[0], Owner: o.owner, Shard: o.shard, TTL: o.ttl,
		After: o.After, MaxStaleness: o.MaxStaleness,
	}
}

func (s *Server) runClaim(ctx context.Context, o options) (int, []byte, error) {
	grant, err := s.claims.Claim(ctx, o.claimRequest())
	status, body := http.StatusOK, `{"state":"confirmed","deadline":null}`
	if !grant.Deadline.IsZero() {
		body = `{"state":"reserved","deadline":"` + grant.Deadline.UTC().Format("2006-01-02T15:04:05.000Z") + `"}`
	}
	if grant.New {
		status = http.StatusCreated
	}
	return status, []byte(body + "\n"), err
}

func (s *Server) runRelease(ctx context.Context, o options) (int, []byte, error) {
	return http.StatusNoContent, nil, s.claims.Release(ctx, o.claimRequest(), o.deadline)
}
