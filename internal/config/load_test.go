package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
)

// minimal has one top-level key a line, so that with can replace it and keep its line number.
const minimal = `name: shop
kafka: {brokers: [127.0.0.1:9092]}
shards: {s1: {url: "postgres://db1/shop"}, s2: {url: "postgres://db2/shop"}}
tables: {orders: {shard_key: merchant_id, exclude: [card]}}
control: {url: "postgres://db1/control"}
search: {url: "http://127.0.0.1:9200", tables: {orders: {}}}
`

// with returns minimal with each section in place of the one with its key, or else from line 7 on.
func with(sections ...string) []byte {
	lines := strings.Split(strings.TrimSpace(minimal), "\n")
next:
	for _, section := range sections {
		key, _, _ := strings.Cut(section, ":")
		for i := range lines {
			if strings.HasPrefix(lines[i], key+":") {
				lines[i] = section
				continue next
			}
		}
		lines = append(lines, section)
	}
	return []byte(strings.Join(lines, "\n") + "\n")
}

func mustParse(t *testing.T, sections ...string) *Config {
	t.Helper()
	c, err := Parse(with(sections...), "conf")
	require.NoError(t, err)
	return c
}

func TestLoadAppliesDefaults(t *testing.T) {
	c, err := Load("testdata/shop.yaml")
	require.NoError(t, err)
	require.Equal(t, Kafka{
		Brokers: []string{"127.0.0.1:9092"}, Partitions: 12, Retention: 168 * time.Hour, Compression: "snappy",
	}, c.Kafka)
	require.Equal(t, API{
		Listen: "127.0.0.1:8080", MaxStaleness: 10 * time.Second, MaxWaiting: 1000, MaxMemory: 256 << 20,
	}, c.API)
	require.Equal(t, Backfill{ChunkRows: 20000}, c.Backfill)
	require.Equal(t, 24*time.Hour, c.Analytics.PurgeEvery)
	require.Equal(t, "postgres://app@idx1/gsi", c.Control.URL)
	require.Equal(t, []string{"merchants", "order_items", "orders"}, c.TableNames())
	require.Equal(t, []string{"merchants_by_email", "orders_by_email"}, c.IndexNames())
	require.Equal(t, Index{
		Table: "merchants", Columns: KeyColumns("owner_email"), Normalize: []string{"trim", "lower"}, Unique: true,
	}, c.GSI.Indexes["merchants_by_email"])
	require.Equal(t, "shop.changes shop.schemas", c.Topic()+" "+c.SchemaTopic())
	for key, want := range map[string]string{"4920": "s2", "-7": "s1"} {
		got, _ := c.Placer().Owner(key)
		require.Equal(t, want, got)
	}
}

func TestTheAuditIsOnByDefaultAndItsRateNeedsNoSetup(t *testing.T) {
	on, off := mustParse(t), mustParse(t, "audit: {rows_per_second: 0}")
	require.Equal(t, Audit{RowsPerSecond: 2000}, on.Audit)
	require.Zero(t, off.Audit)
	require.Equal(t, on.Fingerprint(), off.Fingerprint())
	_, err := Parse(with("audit: {rows_per_second: -1}"), "conf")
	require.ErrorContains(t, err, "audit.rows_per_second: -1 is out of range")
}

func TestLoadNamesTheFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "shardstream.yaml")
	_, err := Load(file)
	require.ErrorIs(t, err, os.ErrNotExist)
	require.NoError(t, os.WriteFile(file, with("serch: {}"), 0o600))
	_, err = Load(file)
	require.EqualError(t, err, file+`:7: serch: unknown key; did you mean "search"?`)
}

func TestWindowsTextReadsTheSame(t *testing.T) {
	c, err := Parse([]byte("\uFEFF"+strings.ReplaceAll(minimal, "\n", "\r\n")), "conf")
	require.NoError(t, err)
	require.Equal(t, mustParse(t), c)
}

func TestVariables(t *testing.T) {
	const injection = "x\"}\nname: ${OTHER} # '"
	t.Setenv("BROKERS", "a:1, b:2")
	t.Setenv("N", "3")
	t.Setenv("SECRET", injection)
	c := mustParse(t,
		"kafka:\n  brokers: ${BROKERS}\n  partitions: ${N}\n  retention: ${N}d12h\n  sasl: {mechanism: "+
			"PLAIN, username: $${N}, password: ${SECRET}}",
		`api: {tokens: [${N}, "a${N}${N}", pa$$word$N, 007]} # ${UNSET}`)
	require.Equal(t, []string{"a:1", "b:2"}, c.Kafka.Brokers)
	require.Equal(t, 3, c.Kafka.Partitions)
	require.Equal(t, 84*time.Hour, c.Kafka.Retention)
	require.Equal(t, &SASL{"plain", "${N}", injection}, c.Kafka.SASL)
	require.Equal(t, []string{"3", "a33", "pa$$word$N", "007"}, tokensOf(c))
}

func TestTablesAreKeyedByCanonicalName(t *testing.T) {
	c := mustParse(t,
		"tables:\n  public.orders: {shard_key: m}\n  '\"My.Table\"': {reference: s1}\n  '\"Sales\".\"Ünï\"': "+
			"{shard_key: m}",
		`gsi: {stores: {g1: {url: "postgres://g/g"}}, indexes: {i: {table: '"Sales".Ünï', columns: [a]}}}`,
		`analytics: {url: "clickhouse://ch:9000", tables: {'public."My.Table"': {}}}`)
	require.Equal(t, map[string]Table{
		"orders":     {Schema: "public", Relation: "orders", ShardKey: "m"},
		`"My.Table"`: {Schema: "public", Relation: "My.Table", Reference: "s1"},
		"Sales.Ünï":  {Schema: "Sales", Relation: "Ünï", ShardKey: "m"},
	}, c.Tables)
	require.Equal(t, "Sales.Ünï", c.GSI.Indexes["i"].Table)
	require.Contains(t, c.Analytics.Tables, `"My.Table"`)
}

func TestAnchorsAndMerges(t *testing.T) {
	c := mustParse(t,
		"tables:\n  orders: &t {shard_key: m, exclude: [a]}\n  items: *t\n  notes:\n    <<: *t\n    exclude: [b]")
	require.Equal(t, []string{"a"}, c.Tables["items"].Exclude)
	require.Equal(t, Table{Schema: "public", Relation: "notes", ShardKey: "m", Exclude: []string{"b"}},
		c.Tables["notes"])
}

func TestSearchSettingsKeepTheirJSONTypes(t *testing.T) {
	c := mustParse(t,
		`search: {url: "http://es", tables: {orders: {settings: `+
			`{a: 1, b: "1", c: [true, 0.5, null], d: {e: .inf, f: 010}}}}}`)
	encoded, err := json.Marshal(c.Search.Tables["orders"].Settings)
	require.NoError(t, err)
	require.JSONEq(t, `{"a": 1, "b": "1", "c": [true, 0.5, null], "d": {"e": ".inf", "f": "010"}}`, string(encoded))
}

func TestTLSForms(t *testing.T) {
	for written, want := range map[string]*TLS{
		"false": nil, "true": {}, "{ca_file: ca.pem}": {CAFile: filepath.Join("conf", "ca.pem")},
	} {
		require.Equal(t, want, mustParse(t, "kafka: {brokers: [a:1], tls: "+written+"}").Kafka.TLS)
	}
}

func TestListenAddressesThatAreAllowed(t *testing.T) {
	for _, listen := range []string{"127.0.0.1:0", "localhost:80", "[::1]:80"} {
		require.Equal(t, listen, mustParse(t, `api: {listen: "`+listen+`"}`).API.Listen)
	}
	require.Equal(t, ":80", mustParse(t, `api: {listen: ":80", tokens: [t]}`).API.Listen)
}

func TestPlacementForms(t *testing.T) {
	require.Nil(t, mustParse(t).Placer())
	require.Nil(t, mustParse(t, "placement:").Placement)
	for written, want := range map[string]string{
		"ring:":                      "s2",
		"ring: {shards: [s1]}":       "s1",
		"modulo: {shards: [s2, s1]}": "s2",
		"directory: {42: s1}":        "s1",
		"ranges: {type: integer, spans: [{shard: s1}, {from: 42, shard: s2}]}": "s2",
	} {
		got, _ := mustParse(t, "placement:\n  "+written).Placer().Owner("42")
		require.Equal(t, want, got, written)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(minimal))
	f.Add(with("tables:\n  a: &t {shard_key: m}\n  orders: {<<: *t}", "api:\n  tokens:\n  - |\n    $${A}\n",
		"placement: {ring: }"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse(data, "missing")
		if err != nil {
			var fault *Error
			require.ErrorAs(t, err, &fault)
			require.Positive(t, fault.Line)
			return
		}
		for name, table := range c.Tables {
			require.Equal(t, name, TableName(table.Schema, table.Relation))
		}
		require.NotEmpty(t, c.Control.URL)
	})
}

func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"7d", "1.5d", "1d12h", "106751d24h", "999999d", "-1s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, ok := parseDuration(text)
		require.True(t, !ok || got > 0)
		if want, err := time.ParseDuration(text); err == nil && want > 0 {
			require.Equal(t, want, got)
		}
	})
}

func TestColonsInsideBraces(t *testing.T) {
	c := mustParse(t, "control: {url: postgres://u:p@db:5433/c}", `api: {listen: :80, "tokens":["a:b"]}`)
	require.Equal(t, "postgres://u:p@db:5433/c", c.Control.URL)
	require.Equal(t, ":80", c.API.Listen)
	require.Equal(t, []string{"a:b"}, tokensOf(c))
}

func TestYAMLVersionsReadTheSame(t *testing.T) {
	for _, version := range []string{"1.1", "1.2"} {
		c, err := Parse([]byte("%YAML "+version+"\n---\n"+minimal), "conf")
		require.NoError(t, err)
		require.Equal(t, mustParse(t), c)
	}
}

// Setup stores the fingerprint, so another value for the same file would stop running pipelines from reloading.
// It tells empty lists and mappings from absent ones.
func TestFingerprintsKeepTheirStoredValues(t *testing.T) {
	c := mustParse(t, "tables: {orders: {shard_key: m, exclude: []}}", "placement: {ring: {vnodes: 010}, directory: }",
		`search: {url: "http://es", tables: {orders: {columns: [], mappings: , settings: {a: [], b: 1e3, 4: ~}}}}`,
		`analytics: {url: "clickhouse://ch", tables: {orders: {order_by: , types: {}}}}`)
	require.Equal(t, "b74b36db89717c5191915faad28a438e", c.Fingerprint())
}

func tokensOf(c *Config) []string {
	return lists.Map(c.API.Tokens, func(t Token) string { return t.Token })
}
