package rows_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestAwkwardChangesLeaveNoGhostAndLoseNothing(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Schema: itemsSchema + `ALTER TABLE items ALTER note SET STORAGE EXTERNAL;
			CREATE TABLE lines (tenant int NOT NULL, id int PRIMARY KEY, email text, note text);
			CREATE TABLE countries (code text PRIMARY KEY, name text);
			INSERT INTO countries VALUES ('DE', 'Germany'), ('VN', 'Vietnam')`,
		Tables: `{items: {shard_key: tenant}, lines: {shard_key: tenant}, countries: {reference: s2}}`,
		Indexes: `{by_email: {table: items, columns: [email], include: [note]},
			lines_by_email: {table: lines, columns: [email]}, by_name: {table: countries, columns: [name]}}`,
	}).onEveryTarget()
	p.fill("items", 10)
	p.fill("lines", 10)
	api := p.Up()
	loads := len(p.controls("begin"))

	t.Log("a large value outlasts updates that do not touch it")
	p.step(p.s1,
		`UPDATE items SET note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 625) n) WHERE id <= 2`,
		`UPDATE items SET email = 'small' WHERE id <= 2`, `UPDATE items SET id = 100 WHERE id = 2`)
	large := p.Documents("items", `{"term": {"email.keyword": "small"}}`)
	require.Len(t, large, 2)
	for _, document := range large {
		require.Len(t, document["note"], 20_000)
	}

	t.Log("keys change")
	p.step(p.s1, `UPDATE items SET id = 200 WHERE id = 3; UPDATE items SET id = 3, note = 'back' WHERE id = 200`,
		`UPDATE items SET tenant = tenant + 10 WHERE id > 5`, `UPDATE lines SET tenant = tenant + 10`,
		`DELETE FROM items WHERE id = 4; INSERT INTO items VALUES (1, 4, 'again')`,
		`DELETE FROM items WHERE id = 5`, `INSERT INTO items VALUES (2, 5, 'later')`,
		`INSERT INTO items VALUES (1, 300, 'fleeting'); DELETE FROM items WHERE id = 300`)

	t.Log("a reference table comes from its one shard")
	p.s1.Exec(`UPDATE countries SET name = 'ignored'; TRUNCATE countries`)
	p.step(p.s2, `INSERT INTO countries VALUES ('US', 'United States'); DELETE FROM countries WHERE code = 'DE'`)
	require.False(t, slices.ContainsFunc(p.Changes("countries"), func(c rig.Change) bool {
		return c.Source.Shard != "s2"
	}))
	answer := api.Lookup("by_name", "Vietnam", "rows=true")
	require.True(t, answer.Complete, answer.Body)
	require.Len(t, answer.Matches, 1)
	require.Equal(t, "VN", answer.Matches[0].Row["code"])

	t.Log("TRUNCATE takes only its own shard's older rows")
	p.step(p.s1, `INSERT INTO items VALUES (1, 400, 'before'); TRUNCATE items, lines;
		INSERT INTO items VALUES (1, 1, 'after')`)
	require.Len(t, p.IndexEntries("by_email"), 11)
	require.Len(t, p.controls("begin"), loads, "the stream alone has done all this")
}

func TestTablesThatCannotBeCapturedAreRefusedBeforeAnythingChanges(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{Schema: itemsSchema, Tables: itemsTable, Indexes: itemsIndex})
	for _, fault := range []struct{ definition, cause string }{
		{`TABLE bad (tenant int NOT NULL)`, "no primary key"},
		{`TABLE bad (tenant int PRIMARY KEY DEFERRABLE)`, "deferrable"},
		{`TABLE bad (id int PRIMARY KEY)`, `no column "tenant"`},
		{`TABLE bad (tenant int UNIQUE)`, "no unique index on NOT NULL columns"},
		{`TABLE bad (id int PRIMARY KEY, tenant int)`, "make them alike"},
		{`UNLOGGED TABLE bad (tenant int PRIMARY KEY)`, "SET LOGGED"},
	} {
		p.Set("tables.bad", "{shard_key: tenant}")
		p.s1.Exec(`CREATE TABLE IF NOT EXISTS bad (tenant int PRIMARY KEY)`)
		p.s2.Exec(`DROP TABLE IF EXISTS bad; CREATE ` + fault.definition)
		for _, command := range []string{"check", "setup"} {
			outcome := p.Try(command)
			require.Equal(t, 1, outcome.Status, "%s with %s", command, fault.definition)
			require.Contains(t, outcome.Output(), fault.cause)
		}
	}
	p.requireUntouched()
}

func (p *pipeline) requireUntouched() {
	p.t.Helper()
	for _, database := range []*rig.Database{p.s1, p.s2, p.Stores["g1"]} {
		require.Empty(p.t, rig.Column[string](database, `
			SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'shardstream%'
			UNION ALL SELECT pubname FROM pg_publication
			UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
			UNION ALL SELECT relname FROM pg_class WHERE relreplident = 'f'`))
	}
	conn, err := kafka.DialContext(p.t.Context(), "tcp", p.Kafka.Addrs()[0])
	require.NoError(p.t, err)
	defer conn.Close()
	partitions, err := conn.ReadPartitions()
	require.NoError(p.t, err)
	require.False(p.t, slices.ContainsFunc(partitions, func(of kafka.Partition) bool {
		return strings.HasPrefix(of.Topic, p.Name+".")
	}))
}
