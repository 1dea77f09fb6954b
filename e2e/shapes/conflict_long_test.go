//go:build long

package shapes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestATenantThatTheApplicationMovesEndsUpInEveryTarget(t *testing.T) {
	t.Parallel()
	tables := []string{"u", "unindexed", "truncated", "parted", "users"}
	var indexes []string
	for _, table := range tables {
		indexes = append(indexes, fmt.Sprintf("%s_email: {table: %[1]s, columns: [email]}", table))
	}
	r := rig.New(t, rig.Options{
		Stores: 1,
		Schema: `CREATE TABLE u ` + conflictColumns + `; CREATE TABLE truncated ` + conflictColumns + `;
			CREATE TABLE unindexed (k int NOT NULL, id int PRIMARY KEY, email text);
			CREATE TABLE parted ` + conflictColumns + ` PARTITION BY LIST (k);
			CREATE TABLE parted_7 PARTITION OF parted FOR VALUES IN (7);
			CREATE TABLE parted_rest PARTITION OF parted DEFAULT`,
		Tables: `{u: {shard_key: k}, unindexed: {shard_key: k}, truncated: {shard_key: k}, parted: {shard_key: k},
			users: {schemas: "tenant_*"}}`,
		Indexes: "{" + strings.Join(indexes, ", ") + "}",
	})
	r.WithSearch(nil, `{u: {}, truncated: {}, users: {}}`)
	r.WithAnalytics(nil, `{u: {}, truncated: {}, parted: {}, users: {}}`)
	proxies := map[string]*stacktest.Proxy{}
	for name, shard := range r.Shards {
		proxies[name] = stacktest.NewProxy(t, shard.Server.Addr())
		r.Set("shards."+name+".url", "%q", proxies[name].URL(shard.URL))
	}
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	tenant := conflictTenant(7)
	for _, table := range tables[:4] {
		tenant += conflictRows(table, 7, 20)
	}
	s1.Exec(tenant + conflictTenant(1) + conflictRows("u", 1, 20) + conflictRows("u", 2, 20) + conflictRows("u", 3, 20))
	s2.Exec(conflictTenant(9))
	run := r.Up()
	awaitShard := func(shard string) {
		for _, table := range tables {
			rig.Until(t, fmt.Sprintf("%s's row is on %q", table, shard), func() bool {
				matches := run.Lookup(table+"_email", "7-1").Matches
				return len(matches) == 0 && shard == "" || len(matches) == 1 && matches[0].Shard == shard
			})
		}
	}

	// The pipeline never reaches both shards while both have the rows, so it has only s1's notes to go by.
	proxies["s1"].Refuse()
	s2.Exec(tenant)
	awaitShard("s2")
	proxies["s2"].Refuse()
	proxies["s1"].Restore()
	for _, table := range []string{"u", "unindexed", "truncated", "parted", "tenant_7.users"} {
		// The updates come after too many inserts to be noted.
		s1.Exec(fmt.Sprintf(`INSERT INTO %s SELECT 7, i FROM generate_series(101, 4400) i;
			UPDATE %[1]s SET email = 'old' WHERE k = 7 AND id < 100;
			UPDATE %[1]s SET email = '7-' || id WHERE k = 7 AND id < 100`, table))
	}
	awaitShard("s1")
	s1.Exec(`DELETE FROM u WHERE k = 7; DELETE FROM unindexed; TRUNCATE truncated;
		DROP TABLE parted_7; DROP SCHEMA tenant_7 CASCADE`)
	awaitShard("")
	written := rig.Value[string](s1, "SELECT pg_current_wal_lsn()::text")
	rig.Until(t, "the slot is past the deletes", func() bool {
		return rig.Value[bool](s1, `SELECT confirmed_flush_lsn >= $1::pg_lsn FROM pg_replication_slots
			WHERE database = current_database()`, written)
	})
	run.Kill()
	proxies["s2"].Restore()
	run = r.Start()
	r.RequireRight()
	requireConflicts(r, nil)

	t.Log("copied, seen on both shards, and then deleted")
	s2.Exec(conflictRows("u", 1, 20) + conflictTenant(1))
	requireConflicts(r, []string{"collision u s1 s2", "collision users s1 s2"}, "drop or rename the tenant's schema")
	s1.Exec("UPDATE tenant_1.users SET email = 'stale'")
	r.Wait()
	s1.Exec("DELETE FROM u WHERE k = 1; DROP SCHEMA tenant_1 CASCADE")
	r.RequireRight()
	requireConflicts(r, nil)

	t.Log("deleted first, with the pipeline stopped, and s1 is read last")
	run.Stop()
	s1.Exec("DELETE FROM u WHERE k = 2")
	s2.Exec(conflictRows("u", 2, 20))
	proxies["s1"].Refuse()
	run = r.Start()
	rig.Until(t, "the row is on s2", func() bool {
		matches := run.Lookup("u_email", "2-1").Matches
		return len(matches) == 1 && matches[0].Shard == "s2"
	})
	proxies["s1"].Restore()
	rig.Until(t, "s2 has published the rows again, with no command", func() bool {
		return rig.Value[bool](s2, "SELECT EXISTS (SELECT FROM shardstream_"+r.Name+".backfills WHERE keys = '{2}')")
	})
	r.RequireRight()

	t.Log("copied, and then the old shard is removed")
	s2.Exec(conflictRows("u", 3, 20))
	r.Wait()
	s1.Exec("UPDATE u SET email = 'stale'")
	r.Wait()
	r.Must("shard", "remove", "s1", "--yes")
	r.Set("shards.s1", "")
	r.Must("setup")
	r.RequireRight()
}

func TestAPlacementFindsMisplacedRowsAndRaisesNoFalseAlarm(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1,
		Schema: `CREATE TABLE u ` + conflictColumns + `; CREATE TABLE staging ` + conflictColumns + `;
			CREATE TABLE countries (code text PRIMARY KEY)`,
		Tables:  `{u: {shard_key: k}, staging: {shard_key: k}, countries: {reference: s1, replicate: true}}`,
		Indexes: `{u_email: {table: u, columns: [email]}}`,
	})
	r.Set("placement", "{modulo: {shards: [s1, s2]}}")
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.AllowReplica()
	s2.AllowReplica()
	s1.Exec(conflictRows("u", 2, 20) + conflictRows("u", 4, 20) + conflictRows("u", 6, 20) +
		conflictRows("staging", 2, 5))
	s2.Exec(conflictRows("u", 1, 20) + conflictRows("staging", 1, 5) + conflictRows("u", 8, 3))
	r.EachShard("INSERT INTO countries VALUES ('fr')")
	require.Contains(t, r.Try("check").Stdout,
		`table u: s2 holds 3 rows (such as "8:1", "8:2", "8:3") that the placement gives to s1`)
	r.Must("setup")
	// With no reshard role, the copy of countries lags.
	run := r.Start("--roles", "capture,gsi,api")
	s1.Exec("INSERT INTO countries VALUES ('de')")
	requireConflicts(r, []string{"misplaced u s2 s1"}, "correct the placement")
	run.Stop()
	r.Start()
	s1.Exec(conflictRows("u", 8, 3))
	s2.Exec("DELETE FROM u WHERE k = 8")
	r.RequireRight()
	require.Empty(t, conflictFindings(r))

	t.Log("rows at home are not queued, and a truncate costs the other shard nothing")
	own := "shardstream_" + r.Name
	lastNote := "SELECT pg_sequence_last_value('" + own + ".notes_id_seq')"
	notes := rig.Value[int](s1, lastNote)
	backfills := "SELECT count(*) FROM " + own + ".backfills WHERE table_name = 'staging'"
	loads := rig.Value[int](s2, backfills)
	s1.Exec(conflictRows("u", 10, 5000) + "UPDATE u SET email = email; TRUNCATE staging")
	r.Wait()
	require.Equal(t, notes+2, rig.Value[int](s1, lastNote), "only the truncate and the wait")
	require.Equal(t, loads, rig.Value[int](s2, backfills))

	t.Log("the application moves a tenant, and changes the placement afterwards")
	s2.Exec(conflictRows("u", 4, 20))
	r.Wait()
	s1.Exec("DELETE FROM u WHERE k = 4")
	requireConflicts(r, []string{"misplaced u s2 s1"})
	r.Must("reshard", "adopt", "--key", "4", "--to", "s2")
	r.RequireRight()
	require.Empty(t, conflictFindings(r))

	t.Log("a move")
	for _, step := range [][]string{
		{"start", "--key", "6", "--to", "s2", "--wait"}, {"switch-writes", "--budget", "2s"},
		{"finish", "--grace", "0s"},
	} {
		r.Must(append([]string{"reshard"}, step...)...)
		r.Must("backfill", "--table", "u")
		requireConflicts(r, nil)
	}
	r.RequireRight()

	t.Log("a replicated copy that was written to")
	s2.Exec(`ALTER TABLE countries DISABLE TRIGGER USER; INSERT INTO countries VALUES ('xx');
		ALTER TABLE countries ENABLE TRIGGER USER`)
	rig.Until(t, "it is found", func() bool {
		r.Wait()
		return conflictFindings(r) != nil
	})
	requireConflicts(r, []string{"differing_copy countries s2 s1"}, "shardstream backfill --table countries")
	r.Must("backfill", "--table", "countries")
	rig.Until(t, "it is mended", func() bool { return conflictFindings(r) == nil })
}

func TestRowsThatShardsDisagreeAboutAreNamedUntilTheyAreMended(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(3), Stores: 1,
		Schema: `CREATE TABLE child (id int PRIMARY KEY, email text);
			CREATE TABLE named (k text, id text, PRIMARY KEY (k, id));
			CREATE TABLE loose (k int, id int PRIMARY KEY); INSERT INTO loose VALUES (NULL, 1);
			CREATE TABLE countries (code text PRIMARY KEY, name text);
			INSERT INTO countries VALUES ('fr', 'France'), ('aq', NULL)`,
		Tables:  `{child: {shard_key: id}, named: {shard_key: k}, loose: {shard_key: k}, countries: {reference: s1}}`,
		Indexes: `{child_email: {table: child, columns: [email]}}`,
	})
	s1, s2, s3 := r.Shards["s1"], r.Shards["s2"], r.Shards["s3"]
	s1.Exec("INSERT INTO child SELECT i, 'a' || i FROM generate_series(1, 1000) i")
	s2.Exec("INSERT INTO child SELECT i, 'b' || i FROM generate_series(1, 1000) i")
	s3.Exec("UPDATE countries SET name = '' WHERE code = 'aq'")

	before := r.Try("check")
	require.NotZero(t, before.Status)
	require.Contains(t, before.Stdout, "table child: s1 and s2 both hold 1000 rows with the same identity")
	require.Contains(t, before.Stdout, `table countries: the copy on s3 differs in 1 row (such as "aq")`)
	run := r.Up()
	requireConflicts(r, []string{"collision child s1 s2", "differing_copy countries s3 s1"},
		"`local: true`", "`replicate: true`")
	rig.Until(t, "the metric shows it", func() bool {
		return run.Metric(`shardstream_conflicts{kind="collision",shard="s1"}`) == 1
	})
	require.Contains(t, run.Get("/v1/status").Body, "s1 and s2 both hold 1000 rows")

	r.Set("tables.child", "{local: true}")
	s3.Exec("UPDATE countries SET name = NULL WHERE code = 'aq'")
	r.Must("setup")
	run.AwaitLog("taking up the configuration")
	rig.Until(t, "the findings go with no command", func() bool { return conflictFindings(r) == nil })
	r.RequireRight()

	t.Log("a later row, among more than are noted, and with a key that needs escaping")
	const secret = `se:cr\et'"`
	s2.Exec("INSERT INTO named VALUES ($1, $1), ($1, 'other')", secret)
	r.Wait()
	s3.Exec(`INSERT INTO named SELECT 'bulk', i::text FROM generate_series(1, 6000) i
		UNION ALL SELECT $1::text, $1`, secret)
	requireConflicts(r, []string{"collision named s2 s3"}, "both hold 1 row")
	s3.Exec("UPDATE named SET id = 'moved aside' WHERE k = $1", secret)
	requireConflicts(r, nil)
	require.NotContains(t, run.Log(), "cr\\")
}
