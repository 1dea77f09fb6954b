package shapes_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func tenantSQL(tenant string) string {
	return fmt.Sprintf(`CREATE SCHEMA %q; CREATE TABLE %[1]q.users (id int PRIMARY KEY, email text);
		INSERT INTO %[1]q.users SELECT n, n || '@%[1]s' FROM generate_series(1, 3) n;`, tenant)
}

func TestTenantsSchemasComeAndGo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Schema: `CREATE SCHEMA template; CREATE TABLE template.users (id int PRIMARY KEY, email text);
			INSERT INTO template.users VALUES (1, 'not a tenant')`,
		Tables: `{users: {schemas: "tenant_*"}}`, Indexes: `{by_email: {table: users, columns: [email]}}`,
	})
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(tenantSQL("tenant_a") + tenantSQL("tenant_b"))
	r.WithSearch(nil, everyTable)
	r.WithAnalytics(nil, everyTable)
	process := r.Up()
	r.RequireRight()

	t.Log("A new tenant costs a backfill of its own schema")
	read := process.Metric("shardstream_backfill_rows_total")
	s1.Exec(tenantSQL("tenant_C d"))
	r.RequireRight()
	require.InDelta(t, read+3, process.Metric("shardstream_backfill_rows_total"), 0)
	s2.Exec(tenantSQL("tenant_e") + tenantSQL("tenant_f"))
	r.RequireRight()
	requireFoundOn(t, process, "2@tenant_e", "s2")
	require.Equal(t, "tenant_C d", process.Lookup("by_email", "1@tenant_C d").Matches[0].ShardKey)

	t.Log("Tenants are dropped, emptied, renamed and migrated one by one")
	s1.Exec(`DROP SCHEMA tenant_a CASCADE; ALTER TABLE tenant_b.users ADD plan text DEFAULT 'free'`)
	s2.Exec(`TRUNCATE tenant_e.users; ALTER SCHEMA tenant_f RENAME TO tenant_g`)
	r.RequireRight()
	requireFoundOn(t, process, "1@tenant_a")
	require.Len(t, r.Documents("users", ""), 9)

	t.Log("A tenant that cannot be captured is a problem, and the others go on")
	s1.Exec(`CREATE SCHEMA tenant_h; CREATE TABLE tenant_h.users (id int, email text);
		INSERT INTO tenant_h.users VALUES (1, 'h')`)
	s1.Exec(`INSERT INTO tenant_b.users VALUES (4, 'goes on')`)
	waited := r.Try("wait", "--timeout", rig.Timeout.String())
	require.Contains(t, waited.Stderr, "table tenant_h.users on shard s1: it has no primary key")
	require.Len(t, r.Documents("users", ""), 10)
	rig.Until(t, "a miss is no longer complete", func() bool { return !process.Lookup("by_email", "h").Complete })
	s1.Exec(`ALTER TABLE tenant_h.users ADD PRIMARY KEY (id)`)
	r.RequireRight()
	r.Must("status")

	t.Log("More tenants than a gap lists are created while nothing runs, and a schema stops being a tenant's")
	process.Kill()
	var many string
	for n := range rig.Scale(110, 1000) {
		many += tenantSQL(fmt.Sprint("tenant_", n))
	}
	s2.Exec(many)
	s1.Exec(`ALTER SCHEMA tenant_b RENAME TO archived_b`)
	r.Start()
	r.RequireRight()
	require.Contains(t, r.Must("setup"), "in 0 steps")
	requireNotInKafka(r, "not a tenant")
}

func TestNewTenantsAndShardsFollowEarlierRenames(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1, Schema: `CREATE TABLE staff (id int PRIMARY KEY, pin text)`,
		Tables:  `{users: {schemas: "tenant_*", exclude: [password]}, staff: {local: true, exclude: [pin]}}`,
		Indexes: `{by_email: {table: users, columns: [email]}}`,
	})
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(tenantSQL("tenant_a") + `ALTER TABLE tenant_a.users ADD password text DEFAULT 'SECRET'`)
	process := r.Up()
	r.EachShard(`ALTER TABLE staff RENAME pin TO code`)
	const renamed = `CREATE SCHEMA %s; CREATE TABLE %[1]s.users (id int PRIMARY KEY, address text, pw text);
		INSERT INTO %[1]s.users VALUES (1, '1@%[1]s', 'SECRET')`
	s1.Exec(`ALTER TABLE tenant_a.users RENAME email TO address; ALTER TABLE tenant_a.users RENAME password TO pw;` +
		fmt.Sprintf(renamed, "tenant_b"))
	r.Wait()
	requireFoundOn(t, process, "1@tenant_b", "s1")
	s2.Exec(fmt.Sprintf(renamed, "tenant_c"))
	require.Contains(t, r.Try("wait", "--timeout", rig.Timeout.String()).Stderr,
		`it has no column "password" to exclude`)
	requireNotInKafka(r, "SECRET")

	r.AddShard(nil).Exec(`CREATE TABLE staff (id int PRIMARY KEY, code text)`)
	refused := r.Try("setup")
	require.Contains(t, refused.Stderr, `its column "code" is what other shards have renamed the excluded "pin" to`)
	require.Contains(t, refused.Stderr, "Nothing was changed")
}
