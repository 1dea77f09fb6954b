package rows_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestUnusualNamesWorkAndNeverBecomeSQL(t *testing.T) {
	t.Parallel()
	const shardKey, indexed = `Ten"ant`, `e'); DROP TABLE canary; --`
	columns := quoted(shardKey) + ` int NOT NULL, "select" int PRIMARY KEY, ` + quoted(indexed) + ` text`
	for _, name := range []string{
		"Mixed Case", "mixed case", "a.b", "a", "größe 数", "back`tick\\", "100%2E", "$1 ? {schema}",
		"_id", "_source", "_shardstream", "_version", "_deleted", "_partition", "_part", "version", "op", "before", "t",
	} {
		columns += fmt.Sprintf(", %s text DEFAULT $v$of %s$v$", quoted(name), name)
	}
	// Each table's name in the configuration, and in SQL.
	relations := map[string]string{
		`Order Items`:                    `"Order Items"`,
		`Verkäufe.Order Items`:           `"Verkäufe"."Order Items"`,
		`"x.y""; DROP TABLE canary; --"`: `"x.y""; DROP TABLE canary; --"`,
		`it's {schema} $1`:               `"it's {schema} $1"`,
	}
	schema := `CREATE SCHEMA "Verkäufe"; CREATE TABLE canary ();`
	tables, indexes := map[string]any{}, map[string]any{}
	for name, relation := range relations {
		schema += `CREATE TABLE ` + relation + ` (` + columns + `);`
		tables[name] = map[string]any{"shard_key": shardKey}
		indexes[fmt.Sprint("i", len(indexes))] = map[string]any{
			"table": name, "columns": []string{indexed}, "include": []string{"a.b", "_id", "größe 数"},
		}
	}
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: schema, Tables: asJSON(t, tables), Indexes: asJSON(t, indexes),
	}).onEveryTarget()
	for name, relation := range relations {
		p.s1.Exec(`INSERT INTO ` + relation + ` VALUES (1, 1, 'loaded', $v$` + name + `$v$), (2, 2, 'doomed', '')`)
	}
	api := p.Up()
	for _, relation := range relations {
		p.s1.Exec(`INSERT INTO ` + relation + ` VALUES (1, 3, 'streamed'); UPDATE ` + relation +
			` SET "a.b" = 'changed'; DELETE FROM ` + relation + ` WHERE "select" = 2`)
	}
	p.s1.Exec(`ALTER TABLE "Order Items" ADD "new'"" column" text DEFAULT 'added'`)
	p.Must("backfill", "--key", "1")
	p.RequireRight()
	for index := range indexes {
		answer := api.Lookup(index, "streamed", "rows=true")
		require.Len(t, answer.Matches, 1, answer.Body)
		require.Equal(t, "of größe 数", answer.Matches[0].Row["größe 数"])
	}
	require.Len(t, p.Documents("Order Items", `{"term": {"_id_.keyword": "of _id"}}`), 2)
	require.Zero(t, rig.Value[int](p.s1, `SELECT count(*) FROM canary`))
}

func TestWildJSONAndLookalikeKeysAreAllIndexedApart(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: `CREATE TABLE docs (a text, b text, kind text, body jsonb, PRIMARY KEY (a, b))`,
		Tables:  `{docs: {shard_key: a}}`,
		Indexes: `{by_kind: {table: docs, columns: [kind], include: [body]}, by_pair: {table: docs, columns: [a, b]}}`,
	}).onEveryTarget()
	const insert = `INSERT INTO docs SELECT a, b || $1, kind, body::jsonb FROM (
		SELECT 'wide', n::text, 'wide', (SELECT jsonb_object_agg('key_' || n || '_' || k, k)
		FROM generate_series(1, 1500) k)::text FROM generate_series(1, 2) n
		UNION ALL SELECT 'changing', n::text, 'changing', body FROM unnest(ARRAY[
			'{"x": 1}', '{"x": "one"}', '{"x": {"y": true}}', '{"x": [1, "a", {"z": null}]}',
			'{"x.y": 1, "": 2, ".": 3}', '{}',
			'1', '"text"', 'true', 'null', '[]', '[1, {"x": 2}]']) WITH ORDINALITY u(body, n)
		UNION ALL SELECT a, b, 'lookalike', NULL
		FROM (VALUES ('a:b', 'c'), ('a', 'b:c'), ('a\', ':c'), ('a', '\:c'), ('', 'a')) v(a, b)
		UNION ALL SELECT repeat('long', 150) || n % 2, repeat('id', 300) || n, 'long', NULL
		FROM generate_series(1, 4) n) v(a, b, kind, body)`
	p.s1.Exec(insert, "")
	api := p.Up()
	p.s1.Exec(insert, "streamed")
	p.step(p.s1, `DELETE FROM docs WHERE a = 'a:b' OR b LIKE 'id%id1%'`)

	for kind, count := range map[string]int{"wide": 4, "changing": 24, "lookalike": 8, "long": 6} {
		require.Len(t, p.Documents("docs", `{"term": {"kind.keyword": "`+kind+`"}}`), count, kind)
		require.Len(t, api.Lookup("by_kind", kind, "rows=true").Matches, count, kind)
	}
	require.Len(t, p.Documents("docs", `{"term": {"body.key_2_1500": "1500"}}`), 2)
	require.Len(t, api.Lookup("by_pair", "a", "key=b:c").Matches, 1)
	require.Empty(t, api.Lookup("by_pair", "a:b", "key=c").Matches)
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}
