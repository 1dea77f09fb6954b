//go:build long

package assumptions_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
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

// Each table is one case, so that they share a pipeline and its waits.
func TestTheAuditMendsEveryKindOfTargetWithinItsGuards(t *testing.T) {
	t.Parallel()
	tables := []string{"users", "many", "orphans", "again", "rejected", "twice"}
	var ddl, entries, indexes []string
	for _, table := range tables {
		ddl = append(ddl, `CREATE TABLE `+table+` (k int, id int, email text, visits int, PRIMARY KEY (k, id))`)
		entries = append(entries, table+": {shard_key: k}")
		indexes = append(indexes, fmt.Sprintf("%[1]s_by_email: {table: %[1]s, columns: [email]}", table))
	}
	r := rig.New(t, rig.Options{
		Stores: 1, Schema: strings.Join(ddl, ";"),
		Tables: "{" + strings.Join(entries, ", ") + "}", Indexes: "{" + strings.Join(indexes, ", ") + "}",
	})
	r.Set("audit.rows_per_second", "0")
	r.WithSearch(nil, `{users: {columns: [email]}, rejected: {mappings: {properties: {email: {type: ip}}}}}`)
	r.WithAnalytics(nil, `{users: {columns: [email], order_by: [email]}}`)
	s1, s2, store := r.Shards["s1"], r.Shards["s2"], r.Stores["g1"]
	s1.Exec(`INSERT INTO users SELECT 1, i, 'e' || i FROM generate_series(1, 20) i;
		INSERT INTO many SELECT 1, i, 'e' || i FROM generate_series(1, 300) i;
		INSERT INTO orphans VALUES (1, 1, 'tenant with other tables'), (77, 1, 'last'), (77, 2, 'copy');
		INSERT INTO again VALUES (1, 1, 'e1'); INSERT INTO rejected VALUES (1, 1, 'no address');
		INSERT INTO twice VALUES (1, 1, 'first')`)
	s2.Exec(`INSERT INTO users VALUES (2, 1, 'other'), (2, 2, 'shard'); INSERT INTO twice VALUES (1, 1, 'second')`)
	unaudited := r.Up()
	require.Empty(t, r.Audit().Views)

	// Each of the three views of users gets 4 wrong rows from these, and more by hand.
	unseen(r, "s1", `INSERT INTO users VALUES (1, 21, 'new'); UPDATE users SET email = 'changed' WHERE id = 2;
		DELETE FROM users WHERE id = 3; DELETE FROM many WHERE id > 150; DELETE FROM orphans`)
	unseen(r, "s2", `DELETE FROM users WHERE id = 2`)
	users, again := r.EntriesTable("g1", "users_by_email"), r.EntriesTable("g1", "again_by_email")
	store.Exec(`DELETE FROM ` + users + ` WHERE id = '1:1'; UPDATE ` + users + ` SET key = 'astray' WHERE id = '1:4';
		DELETE FROM ` + again + ` WHERE id = '1:1';
		CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER discard BEFORE INSERT ON ` + again + ` FOR EACH ROW EXECUTE FUNCTION discard()`)
	status, answer := r.AskSearch(http.MethodPut, "/"+r.Name+"-users/_doc/1:99", `{"k": 1, "id": 99, "email": "ghost"}`)
	require.Equal(t, http.StatusCreated, status, "%s", answer)
	// The index skips these updates, so they neither mend the row 1:1 nor may keep the audit from it.
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for ctx.Err() == nil {
			s1.Exec(`UPDATE users SET visits = coalesce(visits, 0) + 1 WHERE id = 1; SELECT pg_sleep(0.05)`)
		}
	})
	unaudited.Stop()
	// This is the control database as the last release left it.
	store.Exec(fmt.Sprintf(`DROP TABLE shardstream__control_%[1]s.audits;
		UPDATE shardstream__control_%[1]s.format SET version = 1`, r.Name))
	r.Set("audit.rows_per_second", "1000000")
	process := r.Start()

	problems := map[string]string{
		"many": "150 rows differ from the shards, of about 150", "orphans": "2 rows of tenants that no shard has",
		"again": "1 row wrong again after repair",
	}
	audit := r.AwaitAudit("it is equal or has its problem", func(v rig.AuditedView) bool {
		if problems[v.Table] == "" {
			return v.EqualAt != nil
		}
		return v.Passes >= 2 && v.EqualAt == nil && strings.Contains(v.Problem, problems[v.Table])
	})
	mended := map[string]int64{}
	for _, v := range audit.Views {
		if v.Mended > 0 {
			mended[v.Target+" "+v.View] = v.Mended
		}
	}
	require.Equal(t, map[string]int64{
		"gsi.g1 users_by_email": 6, "search users": 5, "analytics users": 4,
		"gsi.g1 orphans_by_email": 1, "gsi.g1 again_by_email": 1,
	}, mended)
	r.Must("verify", "--table", "users")
	require.Len(t, r.IndexEntries("many_by_email"), 300)
	require.Len(t, r.IndexEntries("orphans_by_email"), 2)
	require.Len(t, audit.Problems, 3)
	printed := r.Try("status").Stdout
	require.Regexp(t, `users +search +(now|\d+ seconds? ago) +5 `, printed)
	require.Regexp(t,
		"PROBLEM  audit: many_by_email in gsi.g1: .*`shardstream verify --repair --target gsi.g1", printed)
	rig.Until(t, "the metrics agree", func() bool {
		return process.Metric("shardstream_audit_mended_rows") == 17 && process.Metric("shardstream_audit_problem") == 3
	})
	require.NotContains(t, process.Log(), "astray")

	// The fix that the problems name clears them.
	store.Exec(`DROP TRIGGER discard ON ` + again)
	r.Must("verify", "--repair", "--target", "gsi.g1", "--table", "many", "--table", "orphans", "--table", "again")
	require.Empty(t, awaitEqual(r).Problems)
}
