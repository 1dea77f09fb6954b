package lookup_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// duringRebuild repeats a check from before `rebuild gsi` starts until after it has ended.
func duringRebuild(t *testing.T, r *rig.Rig, check func()) {
	t.Helper()
	check()
	ended := make(chan rig.Outcome, 1)
	go func() { ended <- r.Try("rebuild", "gsi") }()
	for len(ended) == 0 {
		check()
		time.Sleep(5 * time.Millisecond) // leaves the cores to the rebuild
	}
	outcome := <-ended
	require.Zero(t, outcome.Status, outcome.Output())
	check()
}

func TestAnswersStayRightWhileARebuildChangesTheNormaliserOrTheStores(t *testing.T) {
	t.Parallel()
	r := people(t, `by_email: {table: people, columns: [email]}`, rig.Options{})
	r.Set("api.max_staleness", "2m")
	var keys []string
	for n := range 20 {
		keys = append(keys, fmt.Sprintf("User%d@example.com", n))
		add(r, n, 1, keys[n])
	}
	all := r.Up()
	// This one is asked only between rebuilds, so what it remembers is out of date.
	idle := r.Start("--roles", "api")
	round := 0
	check := func(api *rig.Process) {
		batch := api.Request(http.MethodPost, lookupPath+"?timeout=1m", `{"keys": ["`+strings.Join(keys, `","`)+`"]}`)
		require.True(t, batch.Complete, batch.Body)
		for n, result := range batch.Results {
			require.Equal(t, []string{fmt.Sprint(n, "/1")}, holders(t, result))
		}
		round++
		require.Len(t, holders(t, api.Lookup("by_email", keys[round%len(keys)], "rows=true", "timeout=1m")), 1)
		require.Empty(t, holders(t, api.Lookup("by_email", fmt.Sprint("nobody", round), "timeout=1m")))
	}
	check(idle)

	r.Set("gsi.indexes.by_email.normalize", "[lower]")
	duringRebuild(t, r, func() { check(all) })
	require.Len(t, holders(t, idle.Lookup("by_email", "USER3@example.com")), 1)
	check(idle)

	r.AddStore(nil)
	r.Set("gsi.stores.g2.retiring", "true")
	duringRebuild(t, r, func() { check(all) })
	check(idle)
	require.Empty(t, r.EntriesTable("g2", "by_email"))
	require.Positive(t, rig.Value[int](r.Stores["g3"], `SELECT count(*) FROM `+r.EntriesTable("g3", "by_email")))
	r.Set("gsi.stores.g2", "")
	r.Must("setup")
	r.RequireRight()
	check(all)
}
