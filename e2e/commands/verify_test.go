package commands_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func verify(t *testing.T, r *rig.Rig, status int, args ...string) (verdict rig.Verdict, found []string) {
	t.Helper()
	outcome := r.Try(append([]string{"verify", "--json"}, args...)...)
	require.Equal(t, status, outcome.Status, outcome.Output())
	verdict = rig.Decode[rig.Verdict](t, outcome.Stdout)
	for _, d := range verdict.Differences {
		found = append(found, fmt.Sprintf("%.3s %s %s repaired=%t", d.Target, d.Kind, d.Key, d.Repaired))
	}
	slices.Sort(found)
	return verdict, found
}

func allTargets(t *testing.T) *rig.Rig {
	r := rig.New(t, rig.Options{})
	r.WithSearch(nil, "{orders: {}}")
	r.WithAnalytics(nil, "{orders: {}}")
	return r
}

func mustSearch(t *testing.T, r *rig.Rig, method, path, body string) {
	t.Helper()
	status, answer := r.AskSearch(method, path, body)
	require.Less(t, status, 300, "%s", answer)
}

// tamper changes order 1:1, removes 2:1 and adds 3:99999999 in each target.
func tamper(t *testing.T, r *rig.Rig) {
	for name, store := range r.Stores {
		store.Exec(fmt.Sprintf(`UPDATE %s SET entry = replace(entry, 'paid', 'free') WHERE id = '1:1';
			DELETE FROM %[1]s WHERE id = '2:1';
			INSERT INTO %[1]s SELECT 1e15, 0, 'nobody', key, '3:99999999', shard_key, entry FROM %[1]s
			WHERE id = '3:1'`, r.EntriesTable(name, "orders_by_email")))
	}
	alias := "/" + r.Name + "-orders"
	mustSearch(t, r, http.MethodPost, alias+"/_update/1:1", `{"doc": {"status": "free"}}`)
	mustSearch(t, r, http.MethodDelete, alias+"/_doc/2:1", "")
	mustSearch(t, r, http.MethodPut, alias+"/_doc/3:99999999?refresh=true", `{"merchant_id": 3, "order_id": 99999999}`)
	for merchant, changes := range map[int]string{
		1: "'free' AS status, _version + 1 AS _version", 2: "1 AS _deleted, _version + 1 AS _version",
		3: "99999999 AS order_id",
	} {
		r.Analytics(fmt.Sprintf("INSERT INTO _%s.orders_v1 SELECT * REPLACE (%s) FROM (SELECT * FROM "+
			"_%[1]s.orders_v1 FINAL WHERE merchant_id = %[3]d AND order_id = 1)",
			r.Name, changes, merchant))
	}
}

func TestVerifyFindsAndRepairsRowsChangedByHand(t *testing.T) {
	t.Parallel()
	r := allTargets(t)
	rows := rig.Scale(5000, 1_000_000)
	r.FillShop(100, rows)
	r.Set("audit.rows_per_second", "0")
	r.Must("setup")
	r.Start()
	r.Must("wait")
	clean, _ := verify(t, r, 0, "--table", "orders")
	require.EqualValues(t, rows, clean.Rows)
	t.Logf("%d rows against three targets in %.1f s", clean.Rows, clean.Seconds)

	tamper(t, r)
	expected := func(repaired bool) (lines []string) {
		for _, target := range []string{"ana", "gsi", "sea"} {
			for _, difference := range []string{"changed 1:1", "extra 3:99999999", "missing 2:1"} {
				lines = append(lines, fmt.Sprintf("%s %s repaired=%t", target, difference, repaired))
			}
		}
		return lines
	}
	verdict, found := verify(t, r, 1, "--table", "orders")
	require.Equal(t, expected(false), found)
	t.Logf("found the differences in %.1f s", verdict.Seconds)
	_, found = verify(t, r, 1, "--key", "02", "--target", "search")
	require.Equal(t, []string{"sea missing 2:1 repaired=false"}, found)

	verdict, found = verify(t, r, 0, "--repair", "--table", "orders")
	require.Equal(t, expected(true), found)
	t.Logf("found and repaired them in %.1f s", verdict.Seconds)
	r.RequireRight()
}

func TestVerifyRepairsAnIndexThatWasEmptied(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Stores: 1})
	r.FillShop(2500, 5000)
	r.Set("audit.rows_per_second", "0")
	r.Up()
	r.Stores["g1"].Exec("DELETE FROM " + r.EntriesTable("g1", "orders_by_email") + " WHERE source IN ('s1', 's2')")
	require.Contains(t, r.Must("verify", "--repair"), "5,000 differences, 5,000 repaired")
	r.RequireRight()
}
