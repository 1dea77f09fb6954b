//go:build long

package assumptions_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestTwoPipelinesShareATablesIdentity(t *testing.T) {
	t.Parallel()
	a := newNeighbour(t, nil, []string{"users"}, "")
	b := &neighbour{rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1, Schema: "SELECT", Tables: "{}"}), a.shard}
	b.Set("shards.s1.url", "%q", a.shard.URL)
	b.Shards["s1"] = a.shard
	b.capture("users", "key")
	a.Up()
	require.Contains(t, b.Must("check"), "another pipeline needs that")
	b.Up()
	step := func(p *neighbour, identity, want string) {
		t.Helper()
		p.capture("users", identity)
		p.Must("setup")
		a.awaitIdentities(want, "users")
		a.requireWritable("users")
		a.RequireRight()
		b.RequireRight()
		require.Equal(t, want, a.identities("users"))
	}
	step(b, "key", "f")
	step(a, "key", "d")
	step(b, "full", "f")
	step(a, "full", "f")

	require.Contains(t, a.Try("teardown", "--yes").Output(), "another pipeline needs it")
	require.Equal(t, "f", a.identities("users"))
	b.Must("teardown", "--yes")
	require.Equal(t, "d", a.identities("users"))
}

func TestUpdatesGoOnWhenTheKeyBehindAnIdentityIsDropped(t *testing.T) {
	t.Parallel()
	tables := []string{"indexed", "shared", "keyless"}
	p := newNeighbour(t, nil, tables, `
		ALTER TABLE indexed DROP CONSTRAINT indexed_pkey, ADD PRIMARY KEY (id);
		ALTER TABLE shared DROP CONSTRAINT shared_pkey, ADD PRIMARY KEY (id); CREATE PUBLICATION other FOR TABLE shared;
		CREATE TABLE parted (tenant int NOT NULL, id int PRIMARY KEY, email text, n int) PARTITION BY RANGE (id);
		CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted TABLE model`)
	for _, table := range append(tables, "parted") {
		p.capture(table, "key")
	}
	tables = append(tables, "part")
	refusal := p.Try("check")
	require.Equal(t, 1, refusal.Status)
	for line := range strings.Lines(refusal.Stdout) {
		if _, fix, found := strings.Cut(line, "its key lacks the shard key: "); found {
			index, _, _ := strings.Cut(fix, ", or ")
			p.shard.Exec(index)
		}
	}
	p.Up()
	require.Equal(t, "iidi", p.identities(tables...))
	p.requireWritable(tables...)
	p.RequireRight()

	p.shard.Exec(`DROP INDEX indexed_tenant_id_idx, shared_tenant_id_idx;
		ALTER TABLE keyless DROP CONSTRAINT keyless_pkey`)
	p.awaitWritable(tables...)
	require.Equal(t, "ffdi", p.identities(tables...))
	p.shard.Exec(`ALTER TABLE keyless ADD PRIMARY KEY (tenant, id); CREATE UNIQUE INDEX ON indexed (tenant, id);
		ALTER TABLE parted DETACH PARTITION part`)
	p.awaitIdentities("ifdd", tables...)
	p.requireWritable(tables...)
	p.RequireRight()
	p.Must("teardown", "--yes")
	require.Equal(t, "dddd", p.identities(tables...))
}

func TestATableThatNoIdentitySuitsIsRefusedAndStaysWritable(t *testing.T) {
	t.Parallel()
	p := newNeighbour(t, latest(t), []string{"users", "needed"},
		`ALTER TABLE users DROP CONSTRAINT users_pkey, ADD PRIMARY KEY (id)`)
	script := p.Must("setup", "--dry-run")
	const list = `CREATE PUBLICATION lists FOR TABLE users (id, email)`
	p.shard.Exec(list)
	require.Contains(t, p.Try("setup").Output(), "publication lists has a column list for it")

	t.Log("A script that is older than the publication rolls back")
	_, script, _ = strings.Cut(script, "-- ==== shard s1 ====")
	script, _, _ = strings.Cut(script, "-- ====")
	stale := stacktest.Connect(t, p.shard.URL)
	_, err := stale.Exec(t.Context(), script)
	require.ErrorContains(t, err, `cannot delete from table "users"`)
	require.NoError(t, stale.Close(t.Context()))
	p.requireWritable("users")

	p.shard.Exec(`DROP PUBLICATION lists`)
	p.Up()
	p.shard.Exec(list)
	p.awaitWritable("users")
	rig.Until(t, "status names the cause", func() bool {
		return strings.Contains(p.Try("status", "--json").Output(), "publication lists has a column list for it")
	})
	p.shard.Exec(`CREATE UNIQUE INDEX ON users (tenant, id); ALTER PUBLICATION lists SET TABLE users (tenant, id)`)
	p.awaitIdentities("i", "users")
	p.requireWritable("users")
	p.RequireRight()

	t.Log("Teardown leaves an identity that a later publication needs")
	p.shard.Exec(`CREATE PUBLICATION filters FOR TABLE needed WHERE (n >= 0)`)
	require.Contains(t, p.Try("teardown", "--yes").Output(), "public.needed: REPLICA IDENTITY FULL stays")
	require.Equal(t, "df", p.identities("users", "needed"))
	p.requireWritable("users", "needed")
}

func TestUpdatesAreMendedBehindALongReaderAndWhileKafkaIsDown(t *testing.T) {
	t.Parallel()
	p := newNeighbour(t, latest(t), []string{"read", "offline"}, "")
	proxy := stacktest.NewKafkaProxy(t, p.Kafka)
	p.Set("kafka.brokers", "%q", strings.Join(proxy.Addrs(), ","))
	process := p.Up()
	const virtual = ` ADD twice int GENERATED ALWAYS AS (2 * n) VIRTUAL`

	reader := stacktest.Connect(t, p.shard.URL)
	process.Freeze()
	p.shard.Exec(`ALTER TABLE read` + virtual)
	_, err := reader.Exec(t.Context(), `BEGIN; SELECT FROM read`)
	process.Thaw()
	require.NoError(t, err)
	p.awaitWritable("read")
	require.NoError(t, reader.Close(t.Context()))
	p.awaitIdentities("d", "read")
	p.RequireRight()

	proxy.Refuse()
	proxy.Cut()
	p.shard.AsSuperuser(`SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
		WHERE database = current_database()`)
	process.AwaitLog("capture stopped")
	p.shard.Exec(`ALTER TABLE offline` + virtual)
	p.awaitWritable("offline")
	proxy.Restore()
	p.RequireRight()
}

func TestAnIdentityThatWasNeverRecordedIsLeftAndNamed(t *testing.T) {
	t.Parallel()
	p := newNeighbour(t, nil, []string{"users", "keyed"}, "")
	p.Up().Stop()
	p.shard.Exec(`TRUNCATE shardstream_` + p.Name + `.replica_identities`)
	p.capture("keyed", "key")
	p.Must("setup")
	require.Contains(t, p.Try("teardown", "--yes").Output(), "public.users: REPLICA IDENTITY FULL stays")
	require.Equal(t, "fd", p.identities("users", "keyed"))
}
