//go:build long

package assumptions_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestMoneyKeepsItsAmountInSearchAndThroughAMove(t *testing.T) {
	r := newYenRig(t)
	r.WithSearch(nil, `{prices: {}}`)
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(`INSERT INTO prices VALUES (2, '-9223372036854775808', 'least', '0', '[0:1]={1,-25}')`)
	const amounts = `SELECT string_agg(p::text, ' ' ORDER BY amount) FROM prices p`
	var before string
	r.Up()
	moveTenant2(r, func() {
		s1.Exec(`UPDATE prices SET fee = '1500'`)
		before = rig.Value[string](s1, amounts)
	})
	require.Equal(t, before, rig.Value[string](s2, amounts))
	r.Wait()
	r.Must("verify")
	documents := r.Documents("prices", `{"term": {"amount": "1500"}}`)
	require.Len(t, documents, 1)
	require.Equal(t, "1500", documents[0]["fee"])
}

func TestMoneyFollowsTheSettingOfTheRoleTheDatabaseAndTheServer(t *testing.T) {
	r := newYenRig(t)
	s1 := r.Shards["s1"]
	api := r.Up()
	for _, step := range []struct{ sql, amount string }{
		{`ALTER DATABASE ` + s1.Name + ` SET lc_monetary = 'C'`, "$15.00"},
		{`ALTER ROLE ` + s1.Role + ` SET lc_monetary = 'ar_KW.UTF-8'`, "1.500"},
		{`ALTER ROLE ` + s1.Role + ` RESET lc_monetary`, "$15.00"},
		{`ALTER DATABASE ` + s1.Name + ` RESET lc_monetary`, "1500"},
		{`ALTER SYSTEM SET lc_monetary = 'ar_KW.UTF-8'`, "1.500"},
	} {
		// Sessions that start under one setting must still notice the next.
		s1.AsSuperuser(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '` + s1.Role + `'`)
		r.Wait()
		s1.AsSuperuser(step.sql)
		s1.AsSuperuser(`SELECT pg_reload_conf()`)
		rig.Until(t, "the index has "+step.amount+" after "+step.sql, func() bool {
			return len(api.Lookup("by_amount", step.amount, "rows=true").Matches) == 1
		})
	}
}

func TestMoneyThatCannotBeRescaledIsRefused(t *testing.T) {
	r := newYenRig(t)
	r.EachShard(`CREATE TYPE item AS (price fee, n int); CREATE TYPE band AS RANGE (subtype = money);
		ALTER TABLE prices ADD lines item[], ADD band band`)
	outcome := r.Try("check")
	require.Equal(t, 1, outcome.Status)
	require.Contains(t, outcome.Stdout, `column "lines" has money inside another type`)
	require.Contains(t, outcome.Stdout, `column "band" has money inside another type`)
	r.Set("tables.prices.exclude", "[lines, band]")
	r.Must("check")
}
