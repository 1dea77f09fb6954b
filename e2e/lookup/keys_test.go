package lookup_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func randomText(bytes int) string {
	var text strings.Builder
	for text.Len() < bytes {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// modes are the two ways to ask, which must agree.
var modes = []string{"mode=index", "mode=scatter"}

func TestKeysOfEveryKindAreFound(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail+`, by_phone: {table: people, columns: [country, phone], include: [id, phone]},
		by_names: {table: people, columns: [country, name]}`, rig.Options{})
	long := randomText(10_000)
	// The backfill reads the rows of tenant 0, and the stream those of tenant 1.
	fill := func(tenant int) {
		for id, email := range []any{
			nil, "", " \t", "Ann@Example.com\u00a0", "Rene\u0301@example.com", "a+b@example.com", "a b@example.com",
			long, long + "x", `a:b\c`,
		} {
			add(r, tenant, id, email)
		}
		r.Shards[shardOf(tenant)].Exec(`INSERT INTO people VALUES ($1, 20, NULL, 'DE', 110, 'Ann'),
			($1, 21, NULL, 'US', 110, NULL), ($1, 22, NULL, 'DE', NULL, NULL),
			($1, 23, NULL, 'a:b', NULL, 'c'), ($1, 24, NULL, 'a', NULL, 'b:c')`, tenant)
	}
	fill(0)
	api := r.Up()
	fill(1)
	r.Wait()
	both := func(id int) []string { return []string{fmt.Sprint("0/", id), fmt.Sprint("1/", id)} }

	for _, mode := range modes {
		for key, expected := range map[string][]string{
			"":                        {"0/1", "0/2", "1/1", "1/2"},
			"null":                    {},
			" ANN@example.COM":        both(3),
			"REN\u00c9@example.com":   both(4),
			"rene\u0301@example.com":  both(4),
			"rene@example.com":        {},
			"a+b@example.com":         both(5),
			strings.ToLower(long):     both(7),
			long + "X":                both(8),
			long[1:]:                  {},
			`a:b\c`:                   both(9),
			"'; DROP TABLE people --": {},
		} {
			require.Equal(t, expected, holders(t, api.Lookup("by_email", key, mode)), "%.30q with %s", key, mode)
			require.Equal(t, expected, holders(t, api.Lookup("by_email", key, mode, "rows=true")), "%.30q with %s",
				key, mode)
		}
		require.Equal(t, both(6), holders(t, api.Get("/v1/indexes/by_email/lookup?key=a+b@example.com&"+mode)),
			"a bare + is a space")
		require.Equal(t, both(23), holders(t, api.Lookup("by_names", "a:b", "key=c", mode)))
		require.Equal(t, both(24), holders(t, api.Lookup("by_names", "a", "key=b:c", mode)))
		require.Empty(t, holders(t, api.Lookup("by_phone", "de", "key=110", mode)))
		requireProblem(t, http.StatusBadRequest, "no value of type", api.Lookup("by_phone", "DE", "key=abc", mode))
		require.Equal(t, both(20), holders(t, api.Lookup("by_phone", "DE", "key=0110", mode)))
		answer := api.Lookup("by_phone", "DE", "key=110", mode)
		require.Equal(t, both(20), holders(t, answer))
		require.Equal(t, rig.Match{
			Shard: "s2", ShardKey: "1", Key: map[string]string{"tenant": "1", "id": "20"},
			Include: map[string]any{"id": "20", "phone": 110.0},
		}, answer.Matches[1])
	}
	require.Contains(t, r.Must("lookup", "by_email", "REN\u00c9@example.com "), `"id":"4"`)

	batch := api.Request(http.MethodPost, "/v1/indexes/by_email/lookup?limit=3&rows=true",
		`{"keys": ["nobody", "ann@example.com", "", ["ANN@example.com"], "a+b@example.com"]}`)
	require.True(t, batch.Complete, batch.Body)
	require.Len(t, batch.Results, 5)
	for i, expected := range [][]string{{}, both(3), {"0/1", "0/2", "1/1"}, both(3), both(5)} {
		require.Equal(t, expected, holders(t, batch.Results[i]))
	}
	require.Equal(t, []string{"1/2"}, holders(t, api.Lookup("by_email", "", "cursor="+batch.Results[2].Next)))
	batch = api.Request(http.MethodPost, "/v1/indexes/by_phone/lookup", `{"keys": [["US", "110"]]}`)
	require.Equal(t, both(21), holders(t, batch.Results[0]))

	// A change of case alone keeps the entry, and NULL has none.
	r.Shards["s1"].Exec(`UPDATE people SET email = upper(email), name = 'Ann' WHERE id = 3;
		UPDATE people SET email = NULL WHERE id = 5; UPDATE people SET email = 'new' WHERE id = 0;
		DELETE FROM people WHERE id = 7`)
	r.Wait()
	answer := api.Lookup("by_email", "ann@example.com")
	require.Equal(t, both(3), holders(t, answer))
	require.Equal(t, map[string]any{"name": "Ann"}, answer.Matches[0].Include)
	require.Equal(t, []string{"1/5"}, holders(t, api.Lookup("by_email", "a+b@example.com")))
	require.Equal(t, []string{"0/0"}, holders(t, api.Lookup("by_email", "new")))
	require.Equal(t, []string{"1/7"}, holders(t, api.Lookup("by_email", long)))
}

func TestAKeyWithManyRowsComesInPages(t *testing.T) {
	t.Parallel()
	count := rig.Scale(5000, 1_000_000)
	r := rig.New(t, rig.Options{
		Schema: `CREATE TABLE people (tenant text, id text, email text, PRIMARY KEY (tenant, id))`,
		Tables: `{people: {shard_key: tenant}}`, Indexes: `{by_email: {table: people, columns: [email]}}`,
	})
	r.Set("api.scatter", "true")
	for name, shard := range r.Shards {
		shard.Exec(`INSERT INTO people SELECT $1::text || n % 7, n, 'many' FROM generate_series(1, $2::int) n`,
			name, count/2)
	}
	r.Must("setup")
	api := r.Start()
	r.Wait()
	odd := []string{"", "a:b", `a\`, "\u00e9", "Z", randomText(1500), randomText(1500)}
	r.Shards["s1"].Exec(`INSERT INTO people SELECT t, i, 'odd' FROM unnest($1::text[]) t, unnest($1::text[]) i
		WHERE length(t || i) < 2000`, odd)
	r.Shards["s2"].Exec(`INSERT INTO people SELECT 'a', n, 'odd' FROM generate_series(1, 5) n`)
	r.Wait()
	walk := func(key string, limit int, parameters ...string) (all []string) {
		for cursor := ""; ; {
			page := api.Lookup("by_email", key, append(parameters, fmt.Sprint("limit=", limit), "cursor="+cursor)...)
			all = append(all, holders(t, page)...)
			cursor = page.Next
			if cursor == "" {
				require.NotEmpty(t, page.Matches)
				return all
			}
			require.Len(t, page.Matches, limit)
		}
	}
	expected := func(key string) (all []string) {
		for _, shard := range r.Shards {
			all = append(all,
				rig.Column[string](shard, `SELECT tenant || '/' || id FROM people WHERE email = $1`, key)...)
		}
		return all
	}
	require.Len(t, api.Lookup("by_email", "many").Matches, 100)
	r.RequireSameLines("the pages", expected("many"), walk("many", 1000))
	r.RequireSameLines("the pages", expected("odd"), walk("odd", 2, "rows=true"))
	require.Equal(t, walk("odd", 2), walk("odd", 2, "mode=scatter"))
}
