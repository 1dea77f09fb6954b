package assumptions_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// moveTenant2 moves the shard key 2 from s1 to s2, and calls during once its rows have been copied.
func moveTenant2(r *rig.Rig, during func()) {
	r.T.Helper()
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	r.Must("reshard", "start", "--key", "2", "--to", "s2", "--wait")
	during()
	r.Must("reshard", "switch-writes", "--budget", "2s", "--timeout", rig.Timeout.String())
	r.Must("reshard", "finish", "--grace", "0s")
}

func TestKeysOfUserDefinedTypesAreFoundRepairedAndMoved(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1, Tables: `{things: {shard_key: tenant}}`,
		Schema: `CREATE EXTENSION citext;
			CREATE TYPE digit AS ENUM ('1', '2');       CREATE DOMAIN tenant AS digit;
			CREATE TYPE colour AS ENUM ('red', 'blue'); CREATE DOMAIN paint AS colour;
			CREATE DOMAIN gloss AS paint CHECK (VALUE::colour <> 'blue');
			CREATE DOMAIN paints AS paint[];            CREATE DOMAIN handle AS citext;
			CREATE TYPE pair AS (p paint, n int);       CREATE DOMAIN couple AS pair;
			CREATE DOMAIN code AS char(4);
			CREATE TABLE things (
				tenant tenant, gloss gloss, paints paints, list paint[], handle handle, pair pair, couple couple,
				code code, padded char(3), email text,
				PRIMARY KEY (tenant, gloss, paints, list, handle, pair, couple, code, padded))`,
		Indexes: `{by_email: {table: things, columns: [email]}, by_gloss: {table: things, columns: [gloss]}}`,
	})
	r.Set("api.scatter", "true")
	r.Set("placement", "{ring: {shards: [s1]}}")
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(`INSERT INTO things
		VALUES ('2', 'red', '{red,blue}', '{blue}', 'Ann', '(red,1)', '(blue,)', 'ab', 'c', 'a')`)
	api := r.Up()
	requireFound := func(index, key string, count int) {
		t.Helper()
		for _, mode := range []string{"mode=index", "mode=scatter"} {
			answer := api.Lookup(index, key, mode, "rows=true")
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
			require.Len(t, answer.Matches, count, answer.Body)
			for _, match := range answer.Matches {
				require.Equal(t, "ab  ", match.Row["code"], answer.Body)
			}
		}
	}
	requireFound("by_email", "a", 1)
	requireFound("by_gloss", "red", 1)
	requireFound("by_gloss", "blue", 0) // the domain's check refuses it

	r.Stores["g1"].Exec(fmt.Sprint("DELETE FROM ", r.EntriesTable("g1", "by_email")))
	r.Must("verify", "--repair")
	r.Must("backfill", "--table", "things", "--key", "2")
	r.RequireRight()

	moveTenant2(r, func() { s1.Exec(`UPDATE things SET email = 'b'`) })
	require.Empty(t, rig.Column[string](s1, `SELECT email FROM things`))
	require.Equal(t, []string{"b"}, rig.Column[string](s2, `SELECT email FROM things`))
	r.Wait()
	requireFound("by_email", "b", 1)
}
