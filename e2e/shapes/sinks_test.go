package shapes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// Both shards get the same ids, and differ in the merchant and in the values.
const (
	sinksSchema = `
		CREATE TYPE rating AS ENUM ('G', 'PG-13');
		CREATE DOMAIN year AS int CHECK (VALUE > 1900);
		CREATE TABLE films (
			id int PRIMARY KEY, title text, words tsvector, features text[], rating rating, ratings rating[],
			released year, picture bytea, uid uuid, embedding real[], meta jsonb,
			rate numeric(65, 30), during tsrange);
		CREATE TABLE keys (id int NOT NULL, merchant_id int, title text, note text);
		CREATE UNIQUE INDEX ON keys (id);
		CREATE TABLE "Notes" (
			id int PRIMARY KEY, "Name" text, name text, "a.b" text, a text, "a b" text, "żółć" text, _id text);
		CREATE TABLE notes (LIKE "Notes" INCLUDING ALL);
		CREATE TABLE "no tés.x" (LIKE "Notes" INCLUDING ALL);
		CREATE TABLE docs (
			merchant_id int, id int, title text, rank int, twice int GENERATED ALWAYS AS (2 * rank) VIRTUAL,
			PRIMARY KEY (merchant_id, id));`
	sinksRows = `
		INSERT INTO films SELECT i, 'film' || i, to_tsvector('simple', 'it''s shard %[1]d'),
			'{Trailers,"a b",NULL}', 'PG-13', '{G}', 2000 + %[1]d, '\x89ff00', gen_random_uuid(), '{0.5,1}',
			'{"a": {"b": [%[1]d]}}', 1.5, '[2027-01-01,)'
			FROM generate_series(1, 9) i;
		INSERT INTO keys SELECT i, nullif(i %% 2, 0) * %[1]d, 'key' || i, 'shard %[1]d' FROM generate_series(1, 9) i;
		INSERT INTO "Notes" VALUES (1, 'A%[1]d', 'b', 'c', 'd', 'e', 'f', 'g');
		INSERT INTO notes VALUES (1, 'h%[1]d', 'i', 'j', 'k', 'l', 'm', 'n');
		INSERT INTO "no tés.x" VALUES (1, 'o%[1]d', 'p', 'q', 'r', 's', 't', 'u');
		INSERT INTO docs SELECT %[1]d, i, 'doc' || i, i FROM generate_series(1, 9) i;`
)

func TestSinksHoldEveryShapeAndName(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Schema: sinksSchema, Tables: `{"*": {shard_key: merchant_id}}`, Indexes: `{
		film: {table: films, columns: [title], include: [ratings]},
		key: {table: keys, columns: [title], include: [note]},
		doc: {table: docs, columns: [title], include: [rank]}}`})
	r.WithSearch(nil, `{"*": {}}`)
	r.WithAnalytics(nil, `{"*": {}, docs: {order_by: [rank], shard_column: true}}`)
	r.Shards["s1"].Exec(fmt.Sprintf(sinksRows, 1))
	r.Shards["s2"].Exec(fmt.Sprintf(sinksRows, 2))
	r.Shards["s2"].Exec(`CREATE TABLE extras (id int PRIMARY KEY); INSERT INTO extras VALUES (1)`)
	r.Up()
	r.RequireRight()

	r.Shards["s1"].Exec(`
		DELETE FROM films WHERE id = 1; UPDATE films SET title = 'other' WHERE id = 2;
		UPDATE keys SET merchant_id = 1 WHERE id = 2; UPDATE keys SET merchant_id = NULL WHERE id = 3;
		UPDATE docs SET title = 'moved' || id, rank = -rank WHERE id < 8; DELETE FROM docs WHERE id IN (7, 8)`)
	r.Shards["s2"].Exec(`ALTER TABLE keys RENAME title TO label; ALTER TABLE keys RENAME note TO remark`)
	r.Shards["s2"].Exec(`UPDATE keys SET label = 'renamed' WHERE id < 3`)
	r.Wait()
	r.RequireRight()
	require.Len(t, r.Documents("films", `{"term": {"_shardstream.shard": "s1"}}`), 8)
	require.Len(t, r.Analytics("SELECT id FROM "+r.View("docs")+" WHERE _shard = 's1'"), 7)
}

func TestSinksRebuildOnlyWhatANewKeyNeeds(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Schema: `CREATE TABLE items (merchant_id int NOT NULL, id int PRIMARY KEY, code text NOT NULL)`,
		Tables: `{items: {shard_key: merchant_id}}`, Indexes: `{by_code: {table: items, columns: [code]}}`,
	})
	r.WithSearch(nil, `{items: {}}`)
	r.WithAnalytics(nil, `{items: {}}`)
	r.Shards["s1"].Exec(`INSERT INTO items SELECT 1, i, (10 - i)::text FROM generate_series(1, 9) i`)
	r.Shards["s2"].Exec(`INSERT INTO items SELECT 2, i, (10 - i)::text FROM generate_series(1, 9) i`)
	r.Up()
	entries := r.EntriesTable("g1", "by_code")

	r.EachShard(`ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (code), ALTER merchant_id DROP NOT NULL`)
	r.EachShard(`INSERT INTO items VALUES (NULL, 1, 'loose'); DELETE FROM items WHERE id = 2`)
	rig.Until(t, "ClickHouse has been rebuilt", func() bool {
		return len(r.Analytics("SELECT code FROM "+r.View("items")+" WHERE code = 'loose'")) == 2
	})
	r.Wait()
	r.RequireRight()
	require.Equal(t, entries, r.EntriesTable("g1", "by_code"))
	_, indexes := r.AskSearch("GET", "/_cat/aliases/"+r.Alias("items")+"?h=index", "")
	require.Equal(t, r.Name+".items.v1\n", string(indexes))
}

func TestSinksTakeManyTables(t *testing.T) {
	t.Parallel()
	count := rig.Scale(4, 120)
	var tables strings.Builder
	for i := range count {
		fmt.Fprintf(&tables, "CREATE TABLE t%d (id int PRIMARY KEY, note text);", i)
		fmt.Fprintf(&tables, "INSERT INTO t%d VALUES (1, 'a'), (2, 'b');", i)
	}
	r := rig.New(t, rig.Options{
		Schema: tables.String(), Tables: `{"*": {shard_key: merchant_id}}`,
		Indexes: `{by_note: {table: t0, columns: [note]}}`,
	})
	r.WithSearch(nil, `{"*": {}}`)
	r.WithAnalytics(nil, `{"*": {}}`)
	started := time.Now()
	r.Must("setup")
	t.Logf("setup of %d tables took %s", count, time.Since(started))
	started = time.Now()
	r.Start()
	r.Wait()
	t.Logf("their first load took %s", time.Since(started))
	r.RequireRight()
}
