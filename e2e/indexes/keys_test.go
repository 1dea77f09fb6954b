package indexes_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestKeysInsideDocumentsAndArrays(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE EXTENSION citext;
		CREATE TABLE orders (tenant int, id int, attributes jsonb, raw json, tags citext[], sizes numeric[], phone text,
			note text, PRIMARY KEY (tenant, id));
		CREATE TABLE keyed (LIKE orders INCLUDING ALL)`, `{
		payment: {table: orders, columns: [{column: attributes, path: [payment, id]}]},
		last_item: {table: orders, columns: [{column: raw, path: [items, "-1", "a.b*"]}]},
		coupon: {table: orders, columns: [{column: attributes, path: [coupons], each: true}], normalize: [lower]},
		tag: {table: orders, columns: [{column: tags, each: true}], include: [note]},
		tags: {table: orders, columns: [tags]},
		size: {table: orders, columns: [{column: sizes, each: true}]},
		phone: {table: orders, columns: [phone], normalize: [digits]},
		keyed_tag: {table: keyed, columns: [{column: tags, each: true}]}}`)
	r.Set("tables.keyed", "{shard_key: tenant, replica_identity: key}")
	r.Set("audit.rows_per_second", "0")
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(`INSERT INTO orders VALUES
		(1, 1, '{"payment": {"id": 12345678901234567890123}, "coupons": ["A", "a", null, 5]}',
		 '{"items": [1, {"a.b*": "x", "a.b*": "\u00e9"}]}', '{{Red,RED},{NULL,"a,b"}}', '[0:1]={1.50,2}',
		 '+1 (555) 010-99')`)
	api := r.Up()
	s2.Exec(`INSERT INTO orders VALUES
		(2, 2, '{"payment": {"id": "p:1"}, "coupons": "A"}', '{"items": []}', '{red,blue}', '{}', '155501099'),
		(2, 3, '{"payment": {"id": null}}', '7', NULL, '{1.5}', NULL)`)
	r.EachShard(`INSERT INTO keyed SELECT * FROM orders`)
	r.RequireRight()
	requireRows(t, api, "payment", "p:1", "2")
	requireRows(t, api, "payment", "null")
	requireRows(t, api, "last_item", "é", "1")
	requireRows(t, api, "last_item", "x")
	requireRows(t, api, "coupon", "A", "1", "2")
	requireRows(t, api, "coupon", "5", "1")
	requireRows(t, api, "tag", "rEd", "1", "2")
	requireRows(t, api, "tag", "a,b", "1")
	requireRows(t, api, "tags", `{RED, "Blue"}`, "2")
	requireRows(t, api, "size", "1.500", "1", "3")
	requireRows(t, api, "phone", "1-555-010.99", "1", "2")
	for _, mode := range modes {
		requireStatus(t, http.StatusBadRequest, "the index needs each", api.Lookup("tags", "red", mode))
	}
	batch := api.Request(http.MethodPost, "/v1/indexes/payment/lookup",
		`{"keys": [12345678901234567890123, [12345678901234567890124]]}`)
	require.Equal(t, []string{"1"}, rowsOf(t, batch.Results[0]), "a number keeps all of its digits")
	require.Empty(t, rowsOf(t, batch.Results[1]))

	t.Log("an array changes")
	for _, table := range []string{"orders", "keyed"} {
		s2.Exec(`UPDATE ` + table + ` SET tags = '{Blue,green,pink}' WHERE id = 2;
			UPDATE ` + table + ` SET tags = tags[1:2] || '{red}', note = 'new' WHERE id = 2`)
		s1.Exec(`UPDATE ` + table + ` SET tags = '{}'`)
	}
	r.RequireRight()
	for _, index := range []string{"tag", "keyed_tag"} {
		requireRows(t, api, index, "red", "2")
		requireRows(t, api, index, "pink")
	}
	require.Equal(t, "new", api.Lookup("tag", "blue").Matches[0].Include["note"])
	r.Must("verify")

	t.Log("one of a row's entries is lost, and it gets one too many")
	for name, store := range r.Stores {
		entries := r.EntriesTable(name, "tag")
		store.Exec(`UPDATE ` + entries + ` SET key = 'grey' WHERE key = 'green'`)
	}
	require.Len(t, rig.JSON[rig.Verdict](r, "verify", "--repair", "--json").Differences, 1)
	r.RequireRight()
}

func TestCitextFoldsAsTheShardsLocaleDoes(t *testing.T) {
	for name, c := range map[string]struct {
		locale stacktest.DatabaseOption
		also   string
		found  []string
	}{
		"C": {stacktest.Encoding("UTF8"), "Éiσς", []string{"ÉIσς", "Éiσς"}},
		"ICU": {
			"TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'und'", "ÉIΣΣ", []string{"ÉIσς", "éiσς", "ÉIΣΣ"},
		},
		"Turkish": {"TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'tr'", "Éiσς", []string{"ÉIσς", "éıσς"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{
				Servers: rig.Shards(0), Stores: 1, Tables: `{users: {shard_key: id}}`,
				Schema:  "SELECT",
				Indexes: `{name: {table: users, columns: [name]}}`,
			})
			shard := r.AddShard(nil, c.locale)
			shard.Exec(`CREATE EXTENSION citext; CREATE TABLE users (id int PRIMARY KEY, name citext);
				INSERT INTO users VALUES (1, 'ÉIσς')`)
			api := r.Up()
			var found []string
			for _, key := range []string{"ÉIσς", "éiσς", "éiσσ", "éıσς", c.also} {
				rows := rig.Column[string](shard, `SELECT id::text FROM users WHERE name = $1::citext`, key)
				require.Equal(t, append([]string{}, rows...), rowsOf(t, api.Lookup("name", key)), key)
				if len(rows) > 0 {
					found = append(found, key)
				}
			}
			require.Equal(t, c.found, found)
		})
	}
}
