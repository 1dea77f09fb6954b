package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

var challenges = []string{"Bearer", `Basic realm="shardstream", charset="UTF-8"`}

// guard lets a request through if it has one of api.tokens or, where there are none, is addressed to this machine.
func (s *Server) guard(next http.HandlerFunc) http.HandlerFunc {
	// Hashes are compared, so that the time taken tells nothing of a token's length either.
	tokens := lists.Map(s.Config.API.Tokens, func(token string) [32]byte { return sha256.Sum256([]byte(token)) })
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case len(tokens) == 0 && !config.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			// A web page can point its own name at 127.0.0.1, but cannot forge Host.
			writeProblem(w, refusal(http.StatusForbidden,
				"without api.tokens, the Host header must be localhost or a loopback address"))
		case fromAnotherSite(r):
			writeProblem(w, refusal(http.StatusForbidden, "another site's page may not use this API"))
		case len(tokens) > 0 && !hasToken(r, tokens):
			w.Header()["Www-Authenticate"] = challenges
			writeProblem(w, refusal(http.StatusUnauthorized, "send one of api.tokens as Authorization: Bearer <token>"))
		default:
			next(w, r)
		}
	}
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

func hasToken(r *http.Request, tokens [][sha256.Size]byte) bool {
	given, matched := sha256.Sum256([]byte(tokenOf(r))), 0
	for _, known := range tokens {
		matched |= subtle.ConstantTimeCompare(given[:], known[:])
	}
	return matched == 1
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
