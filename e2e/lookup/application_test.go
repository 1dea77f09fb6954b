package lookup_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

// application uses a pipeline of people through the client.
// Every answer that it gets is checked against the served OpenAPI document.
type application struct {
	*client.Client
	t      *testing.T
	ctx    context.Context
	router *client.Router
}

func connect(t *testing.T, r *rig.Rig, api *rig.Process) *application {
	t.Helper()
	document, err := openapi3.NewLoader().LoadFromData([]byte(api.Get("/openapi.yaml").Body))
	require.NoError(t, err)
	a := &application{t: t, ctx: within(t, 2*rig.Timeout)}
	a.Client = client.New(api.URL(), client.Options{HTTPClient: &http.Client{Transport: conforming{t, document}}})
	a.router = newRouter(t, r, a.Client)
	return a
}

func newRouter(t *testing.T, r *rig.Rig, api *client.Client) *client.Router {
	t.Helper()
	shards, err := client.ShardsFromFile(r.ConfigPath())
	require.NoError(t, err)
	router, err := client.NewRouter(t.Context(), api, client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	t.Cleanup(router.Close)
	return router
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

type conforming struct {
	t        *testing.T
	document *openapi3.T
}

var indexInPath = regexp.MustCompile(`indexes/[^/]+`)

func (c conforming) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	path := indexInPath.ReplaceAllString(request.URL.Path, "indexes/{index}")
	described := c.document.Paths.Value(path).GetOperation(request.Method).Responses.Status(response.StatusCode)
	if assert.NotNil(c.t, described, "%s %s answered %d", request.Method, path, response.StatusCode) && len(body) > 0 {
		var value any
		assert.NoError(c.t, json.Unmarshal(body, &value))
		assert.NoError(c.t,
			described.Value.Content.Get(response.Header.Get("Content-Type")).Schema.Value.VisitJSON(value))
		for name := range described.Value.Headers {
			assert.NotEmpty(c.t, response.Header.Get(name), name)
		}
	}
	read := *response
	read.Body = io.NopCloser(bytes.NewReader(body))
	return &read, nil
}

// owner is the row of a tenant that claims write.
func owner(tenant int) client.Key { return client.Key{strconv.Itoa(tenant), "1"} }

const setEmail = `INSERT INTO people (tenant, id, email) VALUES ($1, 1, $2) ON CONFLICT (tenant, id) DO UPDATE
	SET email = $2`

func (a *application) claim(email string, tenant int, ttl time.Duration, after ...client.Token) (client.Claim, error) {
	return a.Claim(a.ctx, "by_email", client.Key{email}, owner(tenant), client.ClaimOptions{
		TTL: ttl, After: after, MaxStaleness: time.Hour,
	})
}

func (a *application) mustClaim(email string, tenant int, ttl time.Duration, after ...client.Token) client.Claim {
	a.t.Helper()
	claim, err := a.claim(email, tenant, ttl, after...)
	require.NoError(a.t, err)
	return claim
}

func (a *application) requireRefused(kind error, email string, tenant int, after ...client.Token) {
	a.t.Helper()
	_, err := a.claim(email, tenant, time.Hour, after...)
	require.ErrorIs(a.t, err, kind)
}

// requireUndecided is for a claim that has to wait for a store that is held back.
func (a *application) requireUndecided(email string, tenant int) {
	a.t.Helper()
	_, err := a.Claim(within(a.t, time.Second), "by_email",
		client.Key{email}, owner(tenant), client.ClaimOptions{MaxStaleness: time.Hour})
	require.Error(a.t, err)
	require.NotErrorIs(a.t, err, client.ErrBadRequest)
}

// use writes under a claim, as the docs say.
func (a *application) use(claim client.Claim) (client.Token, error) {
	return a.router.Write(a.ctx, claim.Owner[0], func(tx pgx.Tx) error {
		if _, err := tx.Exec(a.ctx, setEmail, claim.Owner[0], claim.Key[0]); err != nil {
			return err
		}
		return claim.Check(a.ctx, tx)
	})
}

func (a *application) mustUse(claim client.Claim) client.Token {
	a.t.Helper()
	token, err := a.use(claim)
	require.NoError(a.t, err)
	return token
}

// write sets a tenant's email, or with nil takes it away, under no claim.
func (a *application) write(tenant int, email any) client.Token {
	a.t.Helper()
	token, err := a.router.Write(a.ctx, strconv.Itoa(tenant), func(tx pgx.Tx) error {
		_, err := tx.Exec(a.ctx, setEmail, tenant, email)
		return err
	})
	require.NoError(a.t, err)
	return token
}

func (a *application) find(email string, q client.Query) []client.Match {
	a.t.Helper()
	result, err := a.Lookup(a.ctx, "by_email", client.Key{email}, q)
	require.NoError(a.t, err)
	return result.Matches
}
