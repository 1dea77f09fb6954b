package lookup_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestALateDeleteRemovesOnlyItsOwnEntry(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{})
	s1 := behindProxy(r, "shards.s1", r.Shards["s1"])
	for tenant, email := range []string{
		"released@example.com", "b@example.com", "a@example.com", "c@example.com", "x@example.com", "d@example.com",
	} {
		add(r, tenant, 1, email)
	}
	api := r.Up()
	lookup := func(key string) []string { return holders(t, api.Lookup("by_email", key, "allow_incomplete=true")) }

	s1.BlackHole()
	r.Shards["s1"].Exec(`DELETE FROM people WHERE tenant = 0;
		UPDATE people SET email = 'b@example.com' WHERE tenant = 2`)
	r.Shards["s2"].Exec(
		`UPDATE people SET email = CASE tenant WHEN 1 THEN 'a' WHEN 3 THEN 'd' ELSE 'c' END || '@example.com';
		INSERT INTO people VALUES (7, 1, 'released@example.com')`)
	rig.Until(t, "both shards' rows have the emails", func() bool {
		return len(lookup("released@example.com")) == 2 && len(lookup("a@example.com")) == 2
	})
	s1.Restore()
	r.RequireRight()
	for key, holder := range map[string]string{"released": "7/1", "a": "1/1", "b": "2/1", "c": "5/1", "d": "3/1"} {
		require.Equal(t, []string{holder}, lookup(key+"@example.com"), key)
	}
}

func TestAStoreThatIsBehindNeverSaysNoMatchOrGivesAFormerOwnersRow(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{Stores: 1})
	add(r, 0, 1, "ann@example.com")
	add(r, 1, 1, "bob@example.com")
	r.Must("setup")
	release := holdBack(r, "g1")
	api := r.Start()
	for _, shard := range r.Shards {
		rig.Until(t, "Kafka holds the first load", func() bool {
			return rig.Value[bool](shard,
				`SELECT coalesce(bool_and(finished_at IS NOT NULL), false) FROM shardstream_`+r.Name+`.backfills`)
		})
	}
	answer := api.Lookup("by_email", "ann@example.com", "max_staleness=1h")
	requireProblem(t, http.StatusServiceUnavailable, "allow_incomplete", answer)
	require.Equal(t, "1", answer.Header.Get("Retry-After"))
	require.Equal(t, "loading", answer.Lagging[0].Reason)
	require.Equal(t, http.StatusServiceUnavailable,
		api.Request(http.MethodPost, "/v1/indexes/by_email/lookup", `{"keys": ["ann@example.com"]}`).Status)
	answer = api.Lookup("by_email", "ann@example.com", "allow_incomplete=true")
	require.Empty(t, holders(t, answer))
	require.False(t, answer.Complete)
	require.Equal(t, 1, r.Try("lookup", "by_email", "ann@example.com").Status)
	require.Equal(t, http.StatusOK, api.Get("/readyz").Status)
	release()
	r.Wait()
	require.True(t, api.Lookup("by_email", "ann@example.com").Complete)

	release = holdBack(r, "g1")
	r.Shards["s1"].Exec(`UPDATE people SET email = 'other@example.com'`)
	written := time.Now()
	r.Shards["s2"].Exec(`DELETE FROM people; INSERT INTO people VALUES (3, 1, 'ann@example.com')`)
	for email, former := range map[string]string{"ann@example.com": "0/1", "bob@example.com": "1/1"} {
		require.Equal(t, []string{former}, holders(t, api.Lookup("by_email", email)))
		require.Empty(t, holders(t, api.Lookup("by_email", email, "rows=true", "max_staleness=1h")))
	}
	rig.Until(t, "the store is stale", func() bool {
		return !api.Lookup("by_email", "ann@example.com", "max_staleness=1s").Complete
	})
	answer = api.Lookup("by_email", "other@example.com", "max_staleness=1s")
	requireProblem(t, http.StatusServiceUnavailable, "behind", answer)
	require.Equal(t, "stale", answer.Lagging[0].Reason)
	require.True(t, api.Lookup("by_email", "ann@example.com").AsOf.Before(written))
	requireProblem(t, http.StatusServiceUnavailable, "behind",
		api.Lookup("by_email", "ann@example.com", "max_staleness=1s", "rows=true"))
	release()

	r.Shards["s2"].Exec(`ALTER TABLE people ADD age integer DEFAULT 30, DROP country`)
	r.Wait()
	answer = api.Lookup("by_email", "ann@example.com", "rows=true")
	require.Equal(t, []string{"3/1"}, holders(t, answer))
	require.Equal(t, map[string]any{
		"tenant": "3", "id": "1", "email": "ann@example.com", "phone": nil, "name": nil, "age": 30.0,
	}, answer.Matches[0].Row)
}

func TestALookupNeedsOnlyItsOwnStoreAndShard(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{})
	// g1 is also the control database.
	s1, s2, g1 := behindProxy(r, "shards.s1", r.Shards["s1"]), behindProxy(r, "shards.s2", r.Shards["s2"]),
		behindProxy(r, "gsi.stores.g1", r.Stores["g1"])
	near, onFrozenShard, onFrozenStore := emailOn(t, "g2", 0), emailOn(t, "g2", 1), emailOn(t, "g1", 0)
	add(r, 0, 1, near)
	add(r, 1, 1, onFrozenShard)
	add(r, 2, 1, onFrozenStore)
	api := r.Up()

	s2.BlackHole()
	g1.BlackHole()
	requireProblem(t, http.StatusServiceUnavailable, "store g1", api.Lookup("by_email", onFrozenStore, "timeout=200ms"))
	require.Equal(t, []string{"0/1"}, holders(t, api.Lookup("by_email", near, "rows=true")))
	require.Equal(t, []string{"1/1"}, holders(t, api.Lookup("by_email", onFrozenShard)))
	requireProblem(t, http.StatusServiceUnavailable, "shard s2", api.Lookup("by_email", onFrozenShard, "rows=true"))
	require.Equal(t, []string{"0/1"}, holders(t, r.Start("--roles", "api").Lookup("by_email", near, "rows=true")),
		"in a process that starts meanwhile")
	s1.BlackHole()
	require.Equal(t, []string{"0/1"}, holders(t, api.Lookup("by_email", near)))
	require.Equal(t, http.StatusOK, api.Get("/readyz").Status)
	rig.Until(t, "health shows the stall", func() bool {
		return api.Get("/healthz").Status == http.StatusServiceUnavailable
	})
	require.Equal(t, http.StatusOK, api.Get("/livez").Status)
}
