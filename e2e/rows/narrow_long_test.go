//go:build long

package rows_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// partitioning is a table whose partition "gone" is dropped. Its values lie on and around that partition's bounds.
type partitioning struct {
	name, columns, key, by string
	// partitions are written as in CREATE TABLE, with {t} for the table's name.
	partitions []string
	values     string
	// reads is the most rows that the drop may read.
	reads int
}

var partitionings = []partitioning{
	{name: "negative", columns: "k int", key: "k", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM (-100) TO (20)", "low {t} FROM (MINVALUE) TO (-100)",
			"high {t} FROM (20) TO (MAXVALUE)"},
		values: "(-2147483648), (-1000), (-101), (-100), (-99), (-9), (0), (3), (19), (20), (100), (199)"},
	{name: "huge", columns: "k bigint", key: "k", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM (9007199254740993) TO (MAXVALUE)",
			"low {t} FROM (0) TO (9007199254740993)"},
		values: "(1), (9007199254740992), (9007199254740993), (9223372036854775807)"},
	{name: "dates", columns: "k date", key: "k", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM ('-infinity') TO ('1969-12-31')",
			"high {t} FROM ('1969-12-31') TO (MAXVALUE)"},
		values: "(date '1901-01-01'), ('1969-12-30'), ('1969-12-31'), ('2027-01-01')"},
	{name: "micros", columns: "k timestamp", key: "k", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM ('2027-01-01 00:00:00.0005') TO ('2027-01-01 00:00:01.0005')",
			"rest {t} DEFAULT"},
		values: "(timestamp '2027-01-01'), ('2027-01-01 00:00:00.000499'), ('2027-01-01 00:00:00.0005'), " +
			"('2027-01-01 00:00:01'), ('2027-01-01 00:00:01.000499'), ('2027-01-01 00:00:01.0005')", reads: 3},
	{name: "words", columns: "k text", key: "k", by: "LIST (k)",
		partitions: []string{`gone {t} IN ('a:b', 'it''s, (x)', 'c\', '', NULL, 'MINVALUE', repeat('long', 200))`,
			`rest {t} IN ('a', 'b', 'c', 'it', 'NULL')`},
		values: `('a:b'), ('it''s, (x)'), ('c\'), (''), ('MINVALUE'), (repeat('long', 200)), ` +
			`('a'), ('b'), ('c'), ('NULL')`},
	{name: "flags", columns: "k bool", key: "k", by: "LIST (k)",
		partitions: []string{"gone {t} IN (true)", "rest {t} IN (false)"}, values: "(true), (false)"},
	{name: "moods", columns: "k mood", key: "k", by: "LIST (k)",
		partitions: []string{"gone {t} IN ('sad')", "rest {t} IN ('glad')"}, values: "('sad'::mood), ('glad')"},
	{name: "uuids", columns: "k uuid", key: "k", by: "RANGE (k)",
		partitions: []string{
			"gone {t} FROM (MINVALUE) TO ('80000000-0000-0000-0000-000000000005')",
			"rest {t} FROM ('80000000-0000-0000-0000-000000000005') TO (MAXVALUE)"},
		values: "(uuid '10000000-0000-0000-ffff-000000000000'), ('f0000000-0000-0000-0000-000000000001')"},
	{name: "months", columns: "k int, m int", key: "k, m", by: "RANGE (k, m)",
		partitions: []string{"gone {t} FROM (2026, 11) TO (2027, 2)", "low {t} FROM (2026, MINVALUE) TO (2026, 11)",
			"high {t} FROM (2027, 2) TO (2028, MINVALUE)"},
		values: "(2026, 2), (2026, 10), (2026, 11), (2026, 12), (2027, 1), (2027, 2), (2027, 11)"},
	{name: "nested", columns: "k int, m int", key: "k, m", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM (0) TO (10) PARTITION BY HASH (m)", "high {t} FROM (10) TO (20)",
			"even {t}_gone WITH (MODULUS 2, REMAINDER 0)", "odd {t}_gone WITH (MODULUS 2, REMAINDER 1)"},
		values: "(1, 1), (2, 2), (3, 3), (4, 4), (10, 1), (11, 2)"},
	{name: "chosen", columns: "k int", key: "k", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM (9) TO (20)", "rest {t} FROM (20) TO (1000)"},
		values:     "(9), (10), (19), (20), (100), (95)"},
	{name: "hashes", columns: "k int", key: "k", by: "HASH (k)",
		partitions: []string{"gone {t} WITH (MODULUS 2, REMAINDER 0)", "rest {t} WITH (MODULUS 2, REMAINDER 1)"},
		values:     "(1), (2), (3), (4), (5), (6)", reads: 6},
	{name: "collated", columns: "k text", key: "k", by: "RANGE (k)",
		partitions: []string{"gone {t} FROM ('a') TO ('n')", "rest {t} DEFAULT"},
		values:     "('b'), ('B'), ('z'), ('é')", reads: 4},
}

func (k partitioning) schema() string {
	sql := fmt.Sprintf(
		`CREATE TABLE %s (tenant int NOT NULL, %s, email text, PRIMARY KEY (tenant, %s)) PARTITION BY %s;`,
		k.name, k.columns, k.key, k.by)
	for _, partition := range k.partitions {
		parts := strings.SplitN(strings.ReplaceAll(partition, "{t}", k.name), " ", 3)
		if parts[2] != "DEFAULT" {
			parts[2] = "FOR VALUES " + parts[2]
		}
		sql += fmt.Sprintf("CREATE TABLE %s_%s PARTITION OF %s %s;", k.name, parts[0], parts[1], parts[2])
	}
	return sql + fmt.Sprintf(`INSERT INTO %s SELECT 1, v.*, md5(v::text) FROM (VALUES %s) v;`, k.name, k.values)
}

func TestDroppedPartitionsOfEveryKindLeaveEveryTarget(t *testing.T) {
	t.Parallel()
	schema, drops, reads := `CREATE TYPE mood AS ENUM ('sad', 'glad');`, "", 0
	var tables, indexes []string
	for i, k := range partitionings {
		schema, drops, reads = schema+k.schema(), drops+"DROP TABLE "+k.name+"_gone;", reads+k.reads
		tables = append(tables, k.name+[]string{": {shard_key: tenant}", ": {local: true}"}[i%2])
		indexes = append(indexes, fmt.Sprintf("by_%s: {table: %[1]s, columns: [email]}", k.name))
	}
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: schema,
		Tables: "{" + strings.Join(tables, ", ") + "}", Indexes: "{" + strings.Join(indexes, ", ") + "}",
	}).onEveryTarget()
	p.Set("audit.rows_per_second", "0")
	p.Set("analytics.tables.chosen", `{types: {k: String}}`)
	p.Set("search.tables.chosen", `{mappings: {properties: {k: {type: keyword}}}}`)
	p.Up()
	p.RequireRight()
	p.stepReading(reads, drops)
}

func TestASubscriberThatKnowsNoRegionsGetsTheWholeTable(t *testing.T) {
	t.Parallel()
	p := newEvents(t)
	p.Up()
	subscriber := p.Subscribe("plain")
	subscriber.RequireRight()
	for _, sql := range []string{`DROP TABLE day1`, `TRUNCATE day2`,
		`CREATE TABLE day6 (LIKE events);` + fillDay("day6", 1, 6) + attachDay("day6", 6)} {
		p.step(p.s1, sql)
		subscriber.RequireRight()
	}
}

func TestARowThatTwoShardsHadOutlivesThePartitionOfOne(t *testing.T) {
	t.Parallel()
	p := newEvents(t).onEveryTarget()
	p.Up()
	// The first shard publishes the second's rows last, among too many to note, and its partition is gone before
	// anything has compared them.
	p.stepReading(100, `INSERT INTO events SELECT 1, n, '2027-01-01 00:00+00' FROM generate_series(100, 5000) n;`+
		fillDay("events", 3, 1)+`DROP TABLE day1`)
	p.s1.Exec(fillDay("events", 3, 2))
	p.Wait()
	p.step(p.s1, `DROP TABLE day2`)
}

func TestUpdatesInAnotherRolesPartitionQueueOneBackfill(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Tables: itemsTable, Indexes: itemsIndex,
		Schema: `CREATE TABLE items (tenant int NOT NULL, id int PRIMARY KEY, email text, note text)
			PARTITION BY RANGE (id);
			CREATE TABLE items_0 PARTITION OF items FOR VALUES FROM (0) TO (1000)`,
	})
	p.fill("items", 999)
	p.Up()
	before := p.backfills(p.s1)
	p.s1.AsSuperuser(`CREATE TABLE items_1 PARTITION OF items FOR VALUES FROM (1000) TO (2000)`)
	p.s1.Exec(`INSERT INTO items SELECT 1, n, 'new' || n FROM generate_series(1000, 1039) n`)
	for id := 1000; id < 1040; id++ {
		p.s1.Exec(`UPDATE items SET email = 'changed' || id WHERE id = $1`, id)
		if id%10 == 0 {
			p.awaitHeartbeats(p.s1, 4)
		}
	}
	p.awaitProblem("ALTER TABLE public.items_1 OWNER TO")
	require.Equal(t, work{before.Backfills + 1, before.Rows}, p.backfills(p.s1))

	p.s1.AsSuperuser(`ALTER TABLE items_1 OWNER TO ` + quoted(rig.Value[string](p.s1, `SELECT current_user`)))
	p.awaitResumed()
	require.Equal(t, work{before.Backfills + 1, before.Rows + 40}, p.backfills(p.s1))
}

func TestWideningAKeyColumnBehindAStoppedCaptureCostsNoBackfill(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Tables: itemsTable, Indexes: itemsIndex,
		Schema: `CREATE TABLE items (tenant varchar(9) NOT NULL, id varchar(9), email varchar(255), note text,
			tags varchar(9)[], price numeric(5, 2), PRIMARY KEY (tenant, id))`,
	}).onEveryTarget()
	p.fill("items", 50)
	capture, _ := p.upSeparately()
	before := p.backfills(p.s1)
	capture.Stop()
	p.s1.Exec(`UPDATE items SET email = email || '.org', tags = '{a}', price = 1.5`)
	p.s1.Exec(`ALTER TABLE items ALTER tenant TYPE text, ALTER id TYPE varchar(99), ALTER email TYPE text,
		ALTER note TYPE varchar, ALTER price TYPE numeric(7, 2), ALTER note SET DEFAULT 'none', ADD extra int`)
	p.startCapture()
	p.RequireRight()
	require.Equal(t, before, p.backfills(p.s1))

	p.step(p.s1, `ALTER TABLE items ALTER email TYPE varchar USING upper(email)`)
}
