package api

import (
	"context"
	"net/http"

	"github.com/shardstream/shardstream/gsi/claims"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var claimSeconds = telemetry.Seconds("claim_seconds", "Time to answer a claim or a release.", "index", "status")

func (s *Server) serveClaims(w http.ResponseWriter, r *http.Request, bearer *config.Token) {
	if r.Method == http.MethodDelete {
		s.respond(w, r, bearer, operation{(*Server).parseRelease, (*Server).runRelease, claimSeconds})
	} else {
		s.respond(w, r, bearer, operation{(*Server).parseClaim, (*Server).runClaim, claimSeconds})
	}
}

func (s *Server) parseClaim(w http.ResponseWriter, r *http.Request, memory *traffic.Account) (options, error) {
	o, err := s.parseOptions(r, claimParameters)
	if err != nil {
		return o, err
	}
	const example = `{"key": "ann@example.com", "owner": "42", "ttl": "10s"}`
	o.Keys = make([][]string, 1)
	ttl := claims.DefaultTTL.String()
	err = readJSON(w, r, memory, example, func(b body, member string) (err error) {
		switch member {
		case "key":
			o.Keys[0], err = b.readKey()
		case "owner":
			o.owner, err = b.readKey()
		case "shard":
			err = b.Decode(&o.shard)
		case "table":
			err = b.Decode(&o.table)
		case "ttl":
			err = b.Decode(&ttl)
		default:
			err = unknownMember(member)
		}
		return err
	})
	if err != nil {
		return o, err
	}
	if o.ttl, err = parseDuration(ttl, claims.MaxTTL); err != nil {
		return o, badRequest("ttl: %v", err)
	}
	return o, nil
}

func (s *Server) parseRelease(_ http.ResponseWriter, r *http.Request, _ *traffic.Account) (options, error) {
	o, err := s.parseOptions(r, releaseParameters)
	if err == nil && o.Keys == nil {
		return o, badRequest("no key was given")
	}
	return o, err
}

func (o *options) claimRequest() claims.Request {
	return claims.Request{
		Index: o.Index, Key: o.Keys[0], Owner: o.owner, Shard: o.shard, Table: o.table, TTL: o.ttl,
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
