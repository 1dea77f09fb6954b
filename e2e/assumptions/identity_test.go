package assumptions_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// neighbour is a pipeline on one shard whose tables others have a stake in. Each table has an index of its own name.
type neighbour struct {
	*rig.Rig
	shard *rig.Database
}

// newNeighbour makes each table with the same columns and four rows, and then runs more SQL.
func newNeighbour(t *testing.T, server *stack.Postgres, tables []string, sql string) *neighbour {
	t.Helper()
	r := rig.New(t, rig.Options{
		Servers: []*stack.Postgres{server}, Stores: 1, Tables: "{}",
		Schema: `CREATE TABLE model (tenant int, id int, email text, n int DEFAULT 0, PRIMARY KEY (tenant, id));
			INSERT INTO model SELECT i % 2, i, 'u' || i FROM generate_series(1, 4) i`,
	})
	p := &neighbour{r, r.Shards["s1"]}
	for _, table := range tables {
		p.shard.Exec(fmt.Sprintf(`CREATE TABLE %s (LIKE model INCLUDING ALL); INSERT INTO %[1]s TABLE model`, table))
		p.capture(table, "full")
	}
	p.shard.Exec(sql)
	return p
}

func (p *neighbour) capture(table, identity string) {
	p.Set("tables."+table, "{shard_key: tenant, replica_identity: %s}", identity)
	p.Set("gsi.indexes."+table, "{table: %s, columns: [email]}", table)
}

// identities gives the relreplident of each table, as one letter.
func (p *neighbour) identities(tables ...string) string {
	return rig.Value[string](p.shard, `
		SELECT string_agg(relreplident::text, '' ORDER BY n)
		FROM unnest($1::text[]) WITH ORDINALITY u(name, n) JOIN pg_class ON oid = name::regclass`, tables)
}

func (p *neighbour) awaitIdentities(want string, tables ...string) {
	p.T.Helper()
	rig.Until(p.T, fmt.Sprint(tables, " have the identities ", want), func() bool {
		return p.identities(tables...) == want
	})
}

// write updates, deletes and inserts.
func (p *neighbour) write(tables ...string) error {
	for _, table := range tables {
		_, err := p.shard.Pool.Exec(p.T.Context(), strings.ReplaceAll(`
			UPDATE {t} SET n = n + 1, email = email || '+'; DELETE FROM {t} WHERE id = (SELECT min(id) FROM {t});
			INSERT INTO {t} (tenant, id, email) SELECT 1, max(id) + 1, 'u' || max(id) + 1 FROM {t}`, "{t}", table))
		if err != nil {
			return fmt.Errorf("%s: %w", table, err)
		}
	}
	return nil
}

func (p *neighbour) requireWritable(tables ...string) {
	p.T.Helper()
	require.NoError(p.T, p.write(tables...))
}

func (p *neighbour) awaitWritable(tables ...string) {
	p.T.Helper()
	rig.Until(p.T, fmt.Sprint(tables, " can be written"), func() bool { return p.write(tables...) == nil })
}

// latest is a server with column lists, row filters and virtual columns, whichever version the other tests use.
func latest(t *testing.T) *stack.Postgres {
	if shared := stacktest.Postgres(t); shared.Major() >= 18 {
		return shared
	}
	return stacktest.NewPostgres(t, stack.PostgresOptions{Version: "18"})
}

func TestTheApplicationCanWriteWhateverElsePublishesItsTables(t *testing.T) {
	t.Parallel()
	tables := []string{"listed", "filtered", "stored", "later", "reverted", "virtual", "indexed", "leaving"}
	p := newNeighbour(t, latest(t), tables, `
		CREATE PUBLICATION lists FOR TABLE listed (tenant, id, email);
		ALTER TABLE filtered REPLICA IDENTITY FULL; CREATE PUBLICATION filters FOR TABLE filtered WHERE (n >= 0);
		ALTER TABLE stored ADD twice int GENERATED ALWAYS AS (2 * n) STORED; CREATE PUBLICATION plain FOR TABLE stored;
		CREATE UNIQUE INDEX by_id ON indexed (id); ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_id;
		CREATE TABLE parted (LIKE model INCLUDING ALL) PARTITION BY HASH (id);
		CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO parted TABLE model;
		CREATE PUBLICATION root FOR TABLE parted (tenant, id) WITH (publish_via_partition_root)`)
	p.capture("filtered", "key")
	p.capture("parted", "full")
	tables = append(tables, "part")
	found := p.identities(tables...)
	check := p.Must("check")
	require.Contains(t, check, "table listed: publication lists has a column list for it")
	require.Contains(t, check, `publication filters filters its rows by ["n"]`)
	p.Must("setup")
	p.requireWritable(tables...)
	require.Equal(t, "dfdfffffd", p.identities(tables...))
	process := p.Start()
	p.RequireRight()

	t.Log("Publications and columns that come later")
	p.shard.Exec(`ALTER PUBLICATION lists ADD TABLE later (tenant, id);
		ALTER TABLE virtual ADD twice int GENERATED ALWAYS AS (2 * n) VIRTUAL;
		ALTER TABLE reverted REPLICA IDENTITY DEFAULT; ALTER PUBLICATION lists ADD TABLE reverted (tenant, id)`)
	p.awaitWritable(tables...)
	p.RequireRight()
	require.Equal(t, "dfddddffd", p.identities(tables...))

	t.Log("A table that leaves the file, and then all of them, get back what they had")
	p.Set("tables.leaving", "{skip: true}")
	p.Set("gsi.indexes", "{listed: {table: listed, columns: [email]}}")
	p.Must("setup")
	require.Equal(t, "d", p.identities("leaving"))
	require.Equal(t, "Removed.\n", p.Try("teardown", "--yes").Output())
	process.AwaitLog("not set up")
	require.Equal(t, found, p.identities(tables...))
	p.requireWritable(tables...)
}

func TestAPausedShardTakesAnyDDLWithoutFailingWrites(t *testing.T) {
	t.Parallel()
	tables := []string{"virtual", "listed", "keyless", "quiet"}
	p := newNeighbour(t, latest(t), tables, "")
	p.capture("keyless", "key")
	process := p.Up()
	p.Must("shard", "pause", "s1")
	process.Stop()
	p.shard.Exec(`ALTER TABLE virtual ADD twice int GENERATED ALWAYS AS (2 * n) VIRTUAL;
		CREATE PUBLICATION lists FOR TABLE listed (tenant, id); ALTER TABLE keyless DROP CONSTRAINT keyless_pkey`)
	p.requireWritable(tables[:3]...)
	require.NotContains(t, p.Try("status").Output(), "leaves out")
	require.NotContains(t, p.Must("shard", "resume", "s1"), "quiet")
	p.requireWritable(tables...)
	require.Equal(t, "dddf", p.identities(tables...))
	p.shard.Exec(`ALTER TABLE keyless ADD PRIMARY KEY (tenant, id)`)
	p.Start()
	p.RequireRight()
}

func TestALongReaderHoldsUpNeitherHeartbeatsNorOtherReaders(t *testing.T) {
	t.Parallel()
	const tables = 64
	each := func(sql string) string {
		return fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format($f$%s$f$, i); END LOOP; END $$`, tables, sql)
	}
	p := newNeighbour(t, nil, []string{"users"},
		each(`CREATE TABLE t%s (LIKE model INCLUDING ALL) PARTITION BY RANGE (id)`))
	p.Merge("tables", `{"t*": {shard_key: tenant}}`)
	p.Set("api.max_staleness", "%s", rig.Scale("10s", "5s"))
	process := p.Up()
	prober := process.Probe("users")

	// The reader has the new partitions before capture can see them.
	reader := stacktest.Connect(t, p.shard.URL)
	process.Freeze()
	p.shard.Exec(each(`CREATE TABLE p%s PARTITION OF t%1$s DEFAULT`))
	_, err := reader.Exec(t.Context(), `BEGIN;`+each(`SELECT FROM t%s`))
	process.Thaw()
	require.NoError(t, err)
	rig.Until(t, "capture has tried each partition twice", func() bool {
		require.Zero(t, rig.Value[int](p.shard, `
			SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
			WHERE datname = current_database() AND NOT granted AND mode = 'AccessExclusiveLock'`),
			"the application's reads would queue behind that lock")
		return strings.Count(process.Log(), "is in use by process") >= 2*tables
	})
	p.requireWritable("users")
	p.RequireRight()
	prober.RequireAllOK()

	_, err = reader.Exec(t.Context(), `COMMIT`)
	require.NoError(t, err)
	rig.Until(t, "the partitions have their identity", func() bool {
		return rig.Value[int](p.shard,
			`SELECT count(*) FROM pg_class WHERE relispartition AND relreplident = 'f'`) == tables
	})
}
