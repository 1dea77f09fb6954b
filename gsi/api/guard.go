package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

var challenges = []string{"Bearer", `Basic realm="shardstream", charset="UTF-8"`}

// anyToken is the right to a route that tells nothing of the pipeline.
const anyToken config.Right = ""

// guardedHandler is given the request's token, which is nil if the API has none.
type guardedHandler func(w http.ResponseWriter, r *http.Request, bearer *config.Token)

// guard lets a request through if it has one of api.tokens with a right or, where there are none, is addressed to this
// machine.
func (s *Server) guard(right config.Right, next http.HandlerFunc) http.HandlerFunc {
	return s.guardWithToken(right, func(w http.ResponseWriter, r *http.Request, _ *config.Token) { next(w, r) })
}

func (s *Server) guardWithToken(right config.Right, next guardedHandler) http.HandlerFunc {
	tokens := s.Config.API.Tokens
	// Hashes are compared, so that the time taken tells nothing of a token's length either.
	hashes := lists.Map(tokens, func(t config.Token) [sha256.Size]byte { return sha256.Sum256([]byte(t.Token)) })
	return func(w http.ResponseWriter, r *http.Request) {
		switch bearer := bearerOf(r, tokens, hashes); {
		case len(tokens) == 0 && !config.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			// A web page can point its own name at 127.0.0.1, but cannot forge Host.
			writeProblem(w, refusal(http.StatusForbidden,
				"without api.tokens, the Host header must be localhost or a loopback address"))
		case fromAnotherSite(r):
			writeProblem(w, refusal(http.StatusForbidden, "another site's page may not use this API"))
		case len(tokens) > 0 && bearer == nil:
			w.Header()["Www-Authenticate"] = challenges
			writeProblem(w, refusal(http.StatusUnauthorized, "send one of api.tokens as Authorization: Bearer <token>"))
		case !allows(bearer, right):
			writeProblem(w, lacksRight(right))
		default:
			next(w, r, bearer)
		}
	}
}

func allows(bearer *config.Token, right config.Right) bool {
	return bearer == nil || right == anyToken || slices.Contains(bearer.Allow, right)
}

func lacksRight(right config.Right) problem {
	return refusal(http.StatusForbidden, fmt.Sprintf("this token lacks the right %s: add that to its allow", right))
}

// fromAnotherSite spots what a browser sends for a foreign page, other than following a link. Such a page
// cannot read the answer, but it could time a lookup, or post a claim.
func fromAnotherSite(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "": // not a browser, or one that is not on a secure origin
		origin := r.Header.Get("Origin")
		return origin != "" && !strings.HasSuffix(origin, "://"+r.Host)
	}
	return !isRead(r) || r.Header.Get("Sec-Fetch-Dest") != "document"
}

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// bearerOf gives the one of the tokens that a request has, or nil.
func bearerOf(r *http.Request, tokens []config.Token, hashes [][sha256.Size]byte) (bearer *config.Token) {
	if len(tokens) == 0 {
		return nil
	}
	given := sha256.Sum256([]byte(tokenOf(r)))
	for i := range hashes {
		if subtle.ConstantTimeCompare(given[:], hashes[i][:]) == 1 {
			bearer = &tokens[i]
		}
	}
	return bearer
}

// tokenOf also takes a Basic password, which is how a person gives one to a browser.
// The browser then sends it unasked, so it is good for reading only.
func tokenOf(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	if _, password, ok := r.BasicAuth(); ok && isRead(r) {
		return password
	}
	return ""
}
