// Package lookup_test shows the application's side: lookups, tokens, claims, scatter-gather and the client.
package lookup_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestMain(m *testing.M) { rig.Main(m, 4) }

const (
	peopleSchema = `CREATE TABLE people (
		tenant bigint, id bigint, email text, country text, phone integer, name text, PRIMARY KEY (tenant, id))`
	byEmail       = `by_email: {table: people, columns: [email], normalize: [trim, lower, nfc], include: [name]}`
	uniqueByEmail = `by_email: {table: people, columns: [email], normalize: [trim, lower], unique: true}`
)

// people is a pipeline that has even tenants on s1 and odd ones on s2, unless there is one shard.
func people(t *testing.T, indexes string, o rig.Options) *rig.Rig {
	t.Helper()
	o.Schema, o.Tables, o.Indexes = peopleSchema, `{people: {shard_key: tenant}}`, "{"+indexes+"}"
	r := rig.New(t, o)
	r.Set("api.scatter", "true")
	if len(r.Shards) == 2 {
		r.Set("placement", "{modulo: {shards: [s1, s2]}}")
	}
	return r
}

func shardOf(tenant int) string { return fmt.Sprint("s", 1+tenant%2) }

func add(r *rig.Rig, tenant, id int, email any) {
	r.T.Helper()
	r.Shards[shardOf(tenant)].Exec(`INSERT INTO people (tenant, id, email) VALUES ($1, $2, $3)`, tenant, id, email)
}

// holders gives tenant/id for each match of a successful answer.
func holders(t testing.TB, answer rig.Answer) []string {
	t.Helper()
	require.Contains(t, []int{0, http.StatusOK}, answer.Status, answer.Body) // 0 within a batch
	found := []string{}
	for _, match := range answer.Matches {
		found = append(found, match.Key["tenant"]+"/"+match.Key["id"])
	}
	return found
}

// emailOn gives the nth address that belongs to one of the stores g1 and g2.
func emailOn(t *testing.T, store string, nth int) string {
	t.Helper()
	ring, err := placement.NewRing(placement.RingSpec{}, []string{"g1", "g2"})
	require.NoError(t, err)
	for n := 0; ; n++ {
		if email := "user" + strconv.Itoa(n) + "@example.com"; ring.Owner([]byte(email)) == store {
			if nth == 0 {
				return email
			}
			nth--
		}
	}
}

// behindProxy makes the pipeline, but not the test, reach a database through a proxy.
func behindProxy(r *rig.Rig, setting string, d *rig.Database) *stacktest.Proxy {
	proxy := stacktest.NewProxy(r.T, d.Server.Addr())
	r.Set(setting+".url", "%q", proxy.URL(d.URL))
	return proxy
}

func begin(t testing.TB, d *rig.Database, sql string, args ...any) pgx.Tx {
	t.Helper()
	tx, err := d.Pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
	return tx
}

// holdBack keeps stores from applying changes to the index by_email, which they can still read.
func holdBack(r *rig.Rig, stores ...string) (release func()) {
	var locks []pgx.Tx
	for _, store := range stores {
		locks = append(locks,
			begin(r.T, r.Stores[store], `LOCK `+r.EntriesTable(store, "by_email")+` IN EXCLUSIVE MODE`))
	}
	return func() {
		for _, tx := range locks {
			require.NoError(r.T, tx.Rollback(r.T.Context()))
		}
	}
}

func requireProblem(t testing.TB, status int, detail string, answer rig.Answer) {
	t.Helper()
	require.Equal(t, status, answer.Status, answer.Body)
	require.Equal(t, "application/problem+json", answer.Header.Get("Content-Type"))
	require.Contains(t, answer.Body, fmt.Sprintf(`"status":%d`, status))
	require.Contains(t, answer.Detail, detail)
}
