//go:build long

package assumptions_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

func TestFailedCleanupOfClaimsIsLoggedAndCounted(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	claim := func(api *rig.Process, key string) {
		answer := api.Request(http.MethodPost, "/v1/indexes/merchants_by_email/claims?timeout=1m",
			`{"key": "`+key+`", "owner": "1", "ttl": "1s"}`)
		require.Less(t, answer.Status, 300, answer.Body)
	}
	claim(r.Up(), "abandoned@example.com")
	store := r.Stores["g1"]
	claims := rig.Value[string](store,
		`SELECT oid::regclass::text FROM pg_class WHERE relname ~ '^claims_' AND relkind = 'r'`)
	store.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no deletes today''; END';
		CREATE TRIGGER refuse BEFORE DELETE ON ` + claims + ` FOR EACH ROW EXECUTE FUNCTION refuse()`)
	rig.Until(t, "the claim has expired", func() bool {
		return rig.Value[bool](store, `SELECT EXISTS (SELECT FROM `+claims+` WHERE deadline < now() AND owner = '1')`)
	})

	// A process cleans up at its first claim.
	api := r.Start("--roles", "api")
	claim(api, "next@example.com")
	api.AwaitLog("no deletes today")
	require.EqualValues(t, 1, api.Metric("shardstream_claim_cleanup_failures_total"))
}

func TestReplicaOfANewerFormatIsRefusedAndOneWithNoneIsUsed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1, Schema: shop.Schema + `; CREATE TABLE countries (code text PRIMARY KEY)`, Indexes: shop.Indexes,
		Tables: strings.TrimSuffix(shop.Tables, "}") + `, countries: {reference: s1, replicate: true}}`,
	})
	copies, format := r.Shards["s2"], "shardstream__reference_"+r.Name+".format"
	copies.AllowReplica()
	r.Must("setup")
	copies.Exec(`UPDATE ` + format + ` SET version = 99`)
	require.Contains(t, r.Try("check").Output(), "has format 99")
	r.Start().AwaitLog("has format 99")

	copies.Exec(`DROP TABLE ` + format)
	r.Shards["s1"].Exec(`INSERT INTO countries VALUES ('de')`)
	rig.Until(t, "the row is copied", func() bool {
		return rig.Value[int](copies, `SELECT count(*) FROM countries`) == 1
	})
}
