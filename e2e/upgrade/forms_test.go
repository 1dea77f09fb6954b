//go:build long

package upgrade_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestSetupRebuildsTheReleasesIndexOnCitextWhileItServes(t *testing.T) {
	r := rig.New(t, rig.Options{
		Schema:  `CREATE EXTENSION citext; CREATE TABLE users (id int PRIMARY KEY, email citext)`,
		Tables:  `{users: {shard_key: id}}`,
		Indexes: `{by_email: {table: users, columns: [email], unique: true}, by_id: {table: users, columns: [id]}}`,
	})
	claim := func(api *rig.Process, body string) int {
		return api.Request(http.MethodPost, "/v1/indexes/by_email/claims?timeout=1m", body).Status
	}
	r.Binary = buildReleased(t).shardstream
	r.Shards["s1"].Exec(`INSERT INTO users VALUES (7, 'Ann')`)
	old := r.Up()
	require.Equal(t, http.StatusCreated, claim(old, `{"key": "Bob", "owner": "8", "ttl": "1h"}`))
	old.Stop()
	byID := r.EntriesTable("g1", "by_id")

	r.Binary = buildCurrent(t).shardstream
	api := r.Start()
	r.Wait()
	require.Len(t, api.Lookup("by_email", "Ann").Matches, 1)
	rig.Until(t, "an integer counts by its value", func() bool { return len(api.Lookup("by_id", "007").Matches) == 1 })
	require.Contains(t, r.Try("status").Stdout, "by_email matches printed text")

	prober := api.Probe("by_email")
	r.Must("setup")
	r.RequireRight()
	prober.RequireAllOK()
	require.Len(t, api.Lookup("by_email", "aNN").Matches, 1)
	require.Equal(t, http.StatusConflict, claim(api, `{"key": "bob", "owner": "9"}`))
	require.Equal(t, byID, r.EntriesTable("g1", "by_id"))
	r.Must("status")
}
