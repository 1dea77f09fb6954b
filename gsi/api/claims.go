package api

import (
	"context"
	"net/http"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var claimSeconds = telemetry.Seconds("claim_seconds", "Time to answer a claim or a release.", "index", "status")

func (s *Server) claims(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodDelete {
		s.respond(w, r, claimSeconds, s.release)
	} else {
		s.respond(w, r, claimSeconds, s.claim)
	}
}

func (s *Server) parseClaim(w http.ResponseWriter, r *http.Request) (claim gsi.Claim, o options, err error) {
	if o, err = s.parseOptions(r, claimParameters); err != nil {
		return claim, o, err
	}
	body := struct {
		Key   key    `json:"key"`
		Owner key    `json:"owner"`
		Shard string `json:"shard"`
		TTL   string `json:"ttl"`
	}{TTL: gsi.DefaultTTL.String()}
	if err = readJSON(http.MaxBytesReader(w, r.Body, maxBodyBytes), &body, `{"key": "ann@example.com", "owner": "42", "ttl": "10s"}`); err != nil {
		return claim, o, err
	}
	claim = gsi.Claim{
		Index: o.Index, Key: body.Key, Owner: body.Owner, Shard: body.Shard,
		After: o.After, MaxStaleness: o.MaxStaleness,
	}
	if claim.TTL, err = parseDuration(body.TTL, gsi.MaxTTL); err != nil {
		return claim, o, badRequest("ttl: %v", err)
	}
	return claim, o, nil
}

func (s *Server) claim(w http.ResponseWriter, r *http.Request) (int, []byte, error) {
	claim, o, err := s.parseClaim(w, r)
	if err != nil {
		return 0, nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), o.timeout)
	defer cancel()
	grant, err := s.Finder.Claim(ctx, claim)
	status := http.StatusOK
	if grant.New {
		status = http.StatusCreated
	}
	return status, append(grant.AppendJSON(nil), '\n'), err
}

func (s *Server) release(_ http.ResponseWriter, r *http.Request) (int, []byte, error) {
	o, err := s.parseOptions(r, releaseParameters)
	if err != nil {
		return 0, nil, err
	}
	if o.Keys == nil {
		return 0, nil, badRequest("no key was given")
	}
	ctx, cancel := context.WithTimeout(r.Context(), o.timeout)
	defer cancel()
	claim := gsi.Claim{Index: o.Index, Key: o.Keys[0], Owner: o.owner, Shard: o.shard}
	return http.StatusNoContent, nil, s.Finder.Release(ctx, claim, o.deadline)
}
