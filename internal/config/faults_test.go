package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFaultsGiveLineCauseAndFix(t *testing.T) {
	const gsi = "gsi:\n  stores: {g1: {url: 'postgres://g/g'}}\n  indexes:\n    "
	const analytics = "analytics:\n  url: clickhouse://ch\n  tables:\n    orders:\n      "
	for _, tc := range []struct{ section, want string }{
		{"name: Shop", ":1: name: becomes part of"},
		{"name:", ":1: name: has no value"},
		{"name: ${SHARDSTREAM_UNSET}", ":1: environment variable SHARDSTREAM_UNSET is not set"},
		{"name: ${A:-b}", ":1: ${ is not followed by a variable's name"},
		{"name: \xff", ":1: the text is not UTF-8"},
		{"kafka:\n  borkers: [a:1]", `:3: kafka.borkers: unknown key; did you mean "brokers"?`},
		{"kafka:\n  brokers: [a:1]\n  brokers: [b:1]", `:4: key "brokers" is already set on line 3`},
		{"kafka:\n  brokers:\n  - a:1\n  - b", ":5: kafka.brokers.1: is not an address"},
		{"kafka: {}", ":2: kafka.brokers: is missing"},
		{"kafka: {brokers: [a:1], partitions: 0}", ":2: kafka.partitions: 0 is out of range; use 1 to 1024"},
		{"kafka: {brokers: [a:1], partitions: 1.5}", "must be a whole number"},
		{"kafka: {brokers: [a:1], retention: 7}", "must be a duration"},
		{"kafka: {brokers: [a:1], retention: 999999d}", "must be a duration"},
		{"kafka: {brokers: [a:1], compression: gzip}", "must be one of none, lz4, snappy, zstd"},
		{"kafka: {brokers: [a:1], tls: maybe}", "kafka.tls: must be true, false or a mapping"},
		{"kafka: {brokers: [a:1], tls: {cert_file: c}}", "cert_file and key_file go together"},
		{"kafka: {brokers: [a:1], sasl: {mechanism: plain, username: u}}", "kafka.sasl.password: is missing"},
		{"shards: {}", ":3: shards: is missing"},
		{"shards: {S1: {url: 'postgres://a/b'}}", "shards.S1: is not a usable name"},
		{
			"shards:\n  a: {url: 'postgres://h/d'}\n  b: {url: 'postgresql://h:5432/d'}",
			`:5: shards.b.url: is the same database as "a"`,
		},
		{
			"shards:\n  a-1: {url: 'postgres://h/a'}\n  a_1: {url: 'postgres://h/b'}",
			`:5: shards.a_1: differs from "a-1" only by`,
		},
		{"tables: {orders: {}}", ":4: tables.orders: needs exactly one of"},
		{"tables: {orders: {shard_key: m, reference: s1}}", "needs exactly one of"},
		{"tables: {orders: {shard_key: m, replica_identity: index}}", "replica_identity: must be one of full, key"},
		{"tables: {orders: {reference: s3}}", `unknown shard "s3"`},
		{"tables: {orders: {shard_key: m, exclude: [m]}}", `"m" is the shard key`},
		{"tables: {orders: {shard_key: m, exclude: a}}", "must be a list"},
		{
			"tables:\n  orders: {shard_key: m}\n  public.orders: {shard_key: m}",
			`:6: tables.public.orders: is the same table as "orders"`,
		},
		{"tables:\n  orders: {shard_key: m}\n  \"Sales\".\"Q1\": {shard_key: m}", ":6: not valid YAML"},
		{"search: {url: 'es:9200', tables: {orders: {}}}", ":6: search.url: is missing or not a valid URL"},
		{"search: {url: 'http://es', cloud_id: c, tables: {orders: {}}}", "cannot be combined with url"},
		{"search: {url: 'http://es', tables: {orders: {columns: [card]}}}", `column "card" is excluded`},
		{
			gsi + "i: {table: order, columns: [a]}",
			`:10: gsi.indexes.i.table: table "order" is not listed under tables; did you mean "orders"?`,
		},
		{gsi + "i: {table: orders}", ":10: gsi.indexes.i.columns: is missing"},
		{gsi + "i: {table: orders, columns: [a, a]}", `"a" is listed twice`},
		{gsi + "i: {table: orders, columns: [a], include: [card]}", `include.0: column "card" is excluded`},
		{gsi + "i: {table: orders, columns: [a], normalize: [upper]}", "must be one of trim, lower, nfc"},
		{gsi + "i: {table: orders, columns: [a], where: {card: null}}", `where.card: column "card" is excluded`},
		{gsi + "i: {table: orders, columns: [a], where: {b: []}}", "must be a value, null, or a list of some"},
		{gsi + "i: {table: orders, columns: [a], where: {b: {}}}", "has no condition"},
		{gsi + "i: {table: orders, columns: [a], where: {b: {gt: null}}}", "where.b.gt: has no value"},
		{gsi + "i: {table: orders, columns: [a], where: {b: {get: 1}}}", "unknown key"},
		{gsi + "i: {table: orders, columns: [{path: [a]}]}", "name a column"},
		{gsi + "i: {table: orders, columns: [{column: a, each: true}], unique: true}", "each cannot be combined"},
		{gsi + "i: {table: orders, columns: [{column: a, each: true}], include: [a]}", "remove it from include"},
		{gsi + "i: {table: orders, columns: [a], order_by: [b], unique: true}", "cannot be combined with unique"},
		{gsi + "i: {table: orders, from: [{table: orders, columns: [a]}]}", "cannot be combined with from"},
		{gsi + "i: {from: [{table: orders, columns: [a]}, {table: orders, columns: [b]}]}", "is listed twice"},
		{analytics + "mask: {note: blur}", "must be one of hash, drop"},
		{analytics + "mask: {note: hash}", "add mask_key"},
		{"api: {tokens: [{token: a}]}", "api.tokens.0.allow: is missing or empty"},
		{"api: {tokens: [{token: a, allow: [rows]}]}", "add lookup"},
		{"api: {tokens: [{token: a, allow: [lookup], indexes: []}]}", "api.tokens.0.indexes: is empty"},
		{"api: {tokens: [{token: a, allow: [lookup], indexes: [i]}]}", "is no index"},
		{"api: {tokens: [a, {token: a, allow: [metrics]}]}", "repeats an earlier token"},
		{gsi + "i/j: {table: orders, columns: [a]}", "is not a usable name"},
		{"gsi: {indexes: {i: {table: orders, columns: [a]}}}", ":7: gsi.stores: is missing"},
		{
			analytics + "partition_by: cityHash64(card) % 4",
			`:11: analytics.tables.orders.partition_by: column "card" is excluded`,
		},
		{analytics + "types: {card: String}", `column "card" is excluded`},
		{
			"placement:\n  ring:\n    shards:\n    - s1\n    - s9",
			`:11: placement.ring.shards.1: unknown shard "s9"; use one of s1, s2`,
		},
		{"placement:\n  directory:\n    7: s1\n    8: s9", `:10: placement.directory.8: unknown shard "s9"`},
		{"placement:\n  directory: nowhere.csv", ":8: placement.directory: open "},
		{"api: {listen: ':8080'}", ":7: api.listen: :8080 is reachable from other machines; set api.tokens"},
		{"api: {tokens: ['']}", "api.tokens.0: is empty"},
		{"wal: {max_retained: 50}", "wal.max_retained: must be a size of at least 1MB"},
		{"wal: {max_retained: -1GB}", "wal.max_retained: must be a size of at least 1MB"},
		{"wal: {max_retained: 5 apples}", "wal.max_retained: must be a size of at least 1MB"},
		{"wal: {max_retained: 0GB}", "wal.max_retained: must be a size of at least 1MB"},
		{"wal: {max_retained: 99999999999TB}", "wal.max_retained: must be a size of at least 1MB"},
		{"backfill: {chunk_rows: 0}", "backfill.chunk_rows: 0 is out of range"},
		{"api: {listen: \x1b}", ":7: not valid YAML: control characters"},
		{"api: {tokens: [a]\nbackfill: {}", "flow mapping from line 7"},
		{"api: &a {<<: *a}", ":7: values are nested more than 64 deep"},
		{"api: {<<: a}", ":7: << merges only mappings"},
		{"api: {listen: !!str a}", ":7: a value that starts with ! is a YAML tag"},
		{"api: {scatter: yes}", ":7: api.scatter: must be a boolean"},
		{"search: {tables: {orders: {settings: {a:1}}}}", `:6: an entry in { } is not "key: value"`},
		{"---\nname: other", ":8: a second YAML document"},
		{"x: " + strings.Repeat("[", 100_000), ":7: values are nested more than 64 deep"},
		{"x:\n" + strings.Repeat("- ", 1000), ":8: values are nested more than 64 deep"},
		{"# " + strings.Repeat("x", maxConfigBytes), "larger than 1 MiB"},
	} {
		_, err := Parse(with(tc.section), t.TempDir())
		assert.ErrorContains(t, err, tc.want)
	}
}

func TestMissingSectionsAreReportedTogether(t *testing.T) {
	_, err := Parse([]byte("name: shop"), "")
	for _, want := range []string{
		"kafka.brokers: is missing", "shards: is missing", "tables: is missing", "control: is missing",
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestAliasesCannotBlowUp(t *testing.T) {
	for body, want := range map[string]string{
		"[*a%d, *a%[1]d]": "expand the file past 4 MiB", "[*a%d]": "nested more than 64 deep",
	} {
		text := "a0: &a0 x\n"
		for i := range 100 {
			text += fmt.Sprintf("a%d: &a%[1]d ", i+1) + fmt.Sprintf(body, i) + "\n"
		}
		_, err := Parse([]byte(text), "")
		require.ErrorContains(t, err, want)
	}
}

func TestFaultsHideSecrets(t *testing.T) {
	for _, section := range []string{
		`control: {url: "postgres://u:hunter2@h:port/d"}`,
		`control: {url: "postgres://u:hunter2/x@h/d"}`,
		`control: {url: "host=h password='hunter2"}`,
		`control: {url: "postgres://u:hunter2@h/d}`,
		`control: "postgres://u:hunter2@h/d"`,
		`control: {url:postgres://u:hunter2@h/d}`,
		`shards: {"postgres://u:hunter2@h/d": {}}`,
		`kafka: {brokers: ["u:hunter2@h:9092"]}`,
		`search: {password: ab,hunter2}`,
		`search: { password: ab,hunter2 }`,
		`search: {password:hunter2}`,
		"search:\n  password: *hunter2",
		"search:\n  password: !hunter2 x",
		"search:\n  password: a${hunter2",
		"search:\n  url: http://es\n  password:hunter2\n  username: u",
		`analytics: {url: "clickhouse://u:hunter2%zz@h", tables: {orders: {}}}`,
		`api: {tokens: hunter2}`,
		`api: {tokens: ["hunter2 "]}`,
	} {
		if _, err := Parse(with(section), ""); assert.Error(t, err, section) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}
