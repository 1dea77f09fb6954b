//go:build long

package assumptions_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/lists"
)

const usersTable = `CREATE TABLE users (k int, id int, email text, PRIMARY KEY (k, id))`

func viewsOf(audit rig.Audit, table string) []rig.AuditedView {
	return lists.Filter(audit.Views, func(v rig.AuditedView) bool { return v.Table == table })
}

func TestAPassOutlastsKillsAndStarvesNoSmallTable(t *testing.T) {
	t.Parallel()
	const rows = 12_000
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1,
		Schema:  usersTable + `; CREATE TABLE small (id int PRIMARY KEY, email text)`,
		Tables:  `{users: {shard_key: k}, small: {local: true}}`,
		Indexes: `{by_email: {table: users, columns: [email]}, small_by_email: {table: small, columns: [email]}}`,
	})
	r.Set("audit.rows_per_second", "1000")
	s1, store := r.Shards["s1"], r.Stores["g1"]
	s1.Exec(`INSERT INTO users SELECT 1, i, 'e' || i FROM generate_series(1, $1::int) i`, rows)
	s1.Exec(`INSERT INTO small VALUES (1, 'ann')`)
	r.Must("setup")
	r.Start("--roles", "gsi")
	capture := r.Start("--roles", "capture")
	r.Wait()
	// There is a wrong row near the end of each half of the pass. Only the second half can find the extra one.
	unseen(r, "s1", `UPDATE users SET email = 'late' WHERE id = 5; DELETE FROM users WHERE id = 9999`)
	// At this rate a table rests for two minutes, so say that it has.
	endRest := fmt.Sprintf(`UPDATE shardstream__control_%s.audits SET progress = progress || `+
		`'{"turned": "2020-01-01T00:00:00Z"}' WHERE report ->> 'table' = $1`, r.Name)
	r.AwaitAudit("it is seen", func(rig.AuditedView) bool { return true })
	capture.Stop()
	store.Exec(endRest, "users")
	capture = r.Start("--roles", "capture")

	kills, percent := 0, 0.0
	for ; ; kills++ {
		var large rig.AuditedView
		rig.Until(t, "the pass advances", func() bool {
			large = viewsOf(r.Audit(), "users")[0]
			return large.Percent != percent || large.Passes > 0
		})
		if large.Passes > 0 {
			require.EqualValues(t, 2, large.Mended)
			break
		}
		require.Greater(t, large.Percent, percent)
		require.True(t, kills < 2 || viewsOf(r.Audit(), "small")[0].EqualAt != nil, "the small table has had its turn")
		standby := r.Start("--roles", "capture")
		capture.Kill()
		if kills == 0 {
			standby.Kill()
			store.Exec(endRest, "small")
			standby = r.Start("--roles", "capture")
		}
		capture, percent = standby, large.Percent
	}
	require.GreaterOrEqual(t, kills, 4)
	r.RequireRight()

	store.Exec(fmt.Sprintf(`TRUNCATE shardstream__control_%s.audits`, r.Name))
	r.AwaitAudit("it starts again", func(v rig.AuditedView) bool { return v.Passes == 0 })
}

func TestTheAuditWaitsForWhatIsDownOrOpenAndGoesOnWithTheRest(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1, Schema: usersTable, Tables: `{users: {shard_key: k}}`,
		Indexes: `{by_email: {table: users, columns: [email]}}`,
	})
	r.Set("audit.rows_per_second", "1000000")
	r.Set("placement", `{ring: {}, directory: {"1": s1, "2": s1}}`)
	r.WithSearch(nil, `{users: {}}`)
	proxy := stacktest.NewProxy(t, r.Search.Addr())
	r.Set("search.url", "%q", "http://"+proxy.Addr())
	s1, store := r.Shards["s1"], r.Stores["g1"]
	s1.Exec(`INSERT INTO users SELECT i % 2 + 1, i, 'e' || i FROM generate_series(1, 20) i`)
	r.Must("setup")
	entries := r.EntriesTable("g1", "by_email")
	awaitSkipped := func(target, reason string) rig.Audit {
		t.Helper()
		return r.AwaitAudit(reason, func(v rig.AuditedView) bool {
			return !strings.HasPrefix(v.Target, target) || strings.Contains(v.Skipped, reason)
		})
	}

	// No process fills search yet, so it lacks every row.
	r.Start("--roles", "capture,gsi,reshard")
	rig.Until(t, "the index is proved equal", func() bool {
		return slices.ContainsFunc(r.Audit().Views, func(v rig.AuditedView) bool { return v.EqualAt != nil })
	})
	awaitSkipped("search", "incomplete")
	r.Start("--roles", "search")
	require.Zero(t, awaitEqual(r).Mended)

	proxy.BlackHole()
	awaitSkipped("search", "does not answer")
	store.Exec(`DELETE FROM ` + entries + ` WHERE id = '2:1'`)
	rig.Until(t, "the index is mended", func() bool { return len(r.IndexEntries("by_email")) == 20 })
	proxy.Restore()
	require.EqualValues(t, 1, awaitEqual(r).Mended)

	r.Must("shard", "pause", "s1")
	s1.Exec(`UPDATE users SET email = 'meanwhile' WHERE id = 2`)
	awaitSkipped("", "not being captured")
	r.Must("shard", "resume", "s1")
	require.EqualValues(t, 1, awaitEqual(r).Mended)

	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	r.Must("reshard", "start", "--key", "1", "--to", "s2", "--wait")
	awaitSkipped("", "a move is open")
	store.Exec(`DELETE FROM ` + entries + ` WHERE id = '2:3'`)
	r.Must("reshard", "switch-reads")
	r.Must("reshard", "switch-writes")
	require.EqualValues(t, 1, awaitSkipped("", "a move is open").Mended)
	r.Must("reshard", "finish")
	require.EqualValues(t, 2, awaitEqual(r).Mended)
	r.RequireRight()
}
