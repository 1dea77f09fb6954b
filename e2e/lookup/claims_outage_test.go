package lookup_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

// outage is a pipeline whose shard s2 has a server of its own, and whose index is stale after two seconds.
type outage struct {
	*rig.Rig
	*application
	s2 *stack.Postgres
	// api also has the role gsi.
	capture, api *rig.Process
}

func newOutage(t *testing.T) *outage {
	o := &outage{s2: stacktest.NewPostgres(t, stack.PostgresOptions{})}
	o.Rig = people(t, uniqueByEmail, rig.Options{Servers: []*stack.Postgres{nil, o.s2}, Stores: 1})
	o.Set("api.max_staleness", "2s")
	return o
}

func (o *outage) up(t *testing.T) {
	o.Must("setup")
	o.startCapture()
	o.startAPI(t)
	o.awaitSettled()
}

func (o *outage) startCapture() { o.capture = o.Start("--roles", "capture") }

func (o *outage) startAPI(t *testing.T) {
	o.api = o.Start("--roles", "gsi,api")
	o.application = connect(t, o.Rig, o.api)
}

// awaitSettled waits until each store has heard from the shards since its writer found its present server.
func (o *outage) awaitSettled() {
	table := "shardstream__gsi_" + o.Name + ".server_run"
	for _, store := range o.Stores {
		rig.Until(o.T, "the store's server is noted", func() bool {
			return rig.Value[bool](store, `SELECT to_regclass($1) IS NOT NULL`, table) && rig.Value[bool](store,
				`SELECT EXISTS (SELECT FROM `+table+` WHERE since > pg_postmaster_start_time())`)
		})
	}
	noted := time.Now()
	o.Wait()
	for _, store := range []string{"g1", "g2"} {
		rig.Until(o.T, "the store has a later heartbeat", func() bool {
			return o.api.Lookup("by_email", emailOn(o.t, store, 99)).AsOf.After(noted)
		})
	}
}

// writeUnseen stops capture, and has a tenant of s2 take an email. Only its claim, which is released, then holds it.
func (o *outage) writeUnseen(email string, tenant int) {
	claim := o.mustClaim(email, tenant, time.Hour)
	o.capture.Stop()
	o.mustUse(claim)
	require.NoError(o.T, o.Release(o.ctx, claim))
}

// awaitLag waits until a lookup of an email is refused because of s2 alone.
func (o *outage) awaitLag(email, reason string) {
	o.T.Helper()
	rig.Until(o.T, "s2 is "+reason, func() bool {
		answer := o.api.Lookup("by_email", email)
		return answer.Status == http.StatusServiceUnavailable && slices.Equal(answer.Lagging,
			[]struct{ Shard, Reason, Detail string }{{Shard: "s2", Reason: reason}})
	})
}

// signUp claims under the file's max_staleness. It repeats a refusal as incomplete, which a busy machine can cause.
func (o *outage) signUp(email string, tenant int) (claim client.Claim, err error) {
	o.T.Helper()
	rig.Until(o.T, "the claim is decided", func() bool {
		claim, err = o.tryOnce(email, tenant)
		return !errors.Is(err, client.ErrIncomplete)
	})
	return claim, err
}

func (o *outage) tryOnce(email string, tenant int) (client.Claim, error) {
	return o.Claim(o.ctx, "by_email", client.Key{email}, owner(tenant), client.ClaimOptions{TTL: time.Hour})
}

func (o *outage) mustSignUp(email string, tenant int) client.Claim {
	o.T.Helper()
	claim, err := o.signUp(email, tenant)
	require.NoError(o.T, err)
	return claim
}

// requireSignUpGoesOn expects "seen" to be in the index, and "unseen" to be from writeUnseen.
func (o *outage) requireSignUpGoesOn() {
	o.T.Helper()
	token := o.mustUse(o.mustSignUp("new", 2))
	o.requireRefused(client.ErrTaken, "new", 4, token)
	_, err := o.signUp("seen", 4)
	require.ErrorIs(o.T, err, client.ErrTaken)
	o.requireUndecided("unseen", 4)

	o.mustSignUp("for a tenant of s2", 5)
	_, err = o.signUp("for a tenant of s2", 4)
	require.ErrorIs(o.T, err, client.ErrReserved)
}

// requireSignUpSurvives takes s2 down with a commit that was never published, and starts every process anew.
func (o *outage) requireSignUpSurvives(t *testing.T, down, back func() error) {
	add(o.Rig, 1, 1, "seen")
	o.up(t)
	o.writeUnseen("unseen", 3)
	require.NoError(t, down())
	o.api.Stop()
	o.startCapture()
	o.startAPI(t)
	o.awaitLag("absent", "stale")
	o.requireSignUpGoesOn()
	o.awaitLag("absent", "stale")

	require.NoError(t, back())
	o.Wait()
	o.requireRefused(client.ErrTaken, "unseen", 4)
}

func TestSignUpGoesOnWhileAShardIsStopped(t *testing.T) {
	t.Parallel()
	o := newOutage(t)
	o.requireSignUpSurvives(t,
		func() error { return o.s2.Stop(t.Context()) }, func() error { return o.s2.Start(t.Context()) })
}
