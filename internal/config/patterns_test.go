package config

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

const withoutTables = `
name: shop
kafka: {brokers: [127.0.0.1:9092]}
control: {url: "postgres://db/control"}
shards: {s1: {url: "postgres://db1/shop"}}
`

func TestTheMostExactEntryCapturesARelation(t *testing.T) {
	cfg, err := Parse([]byte(withoutTables+`
tables:
  "*": {shard_key: merchant_id}
  "billing.*": {shard_key: account_id}
  "tmp_*": {skip: true}
  "tmp_kept_*": {local: true}
  tmp_exact: {shard_key: id}
  secrets: {skip: true}
  '"a*"': {local: true}
  users: {schemas: "tenant_*"}
  "tenant_template.*": {skip: true}
  "old_*.*": {local: true}
  "old_*.u": {shard_key: k}
search: {url: "http://search", tables: {"*": {}, "billing.log*": {skip: true}, orders: {columns: [note]}}}
`), "")
	require.NoError(t, err)
	for relation, expected := range map[[2]string]string{
		{"public", "orders"}: "orders merchant_id", {"billing", "invoices"}: "billing.invoices account_id",
		{"public", "tmp_1"}: "", {"public", "tmp_kept_1"}: "tmp_kept_1 ", {"public", "tmp_exact"}: "tmp_exact id",
		{"public", "secrets"}: "", {"other", "orders"}: "", {"public", "a*"}: "a* ", {"public", "ab"}: "ab merchant_id",
		{"tenant_7", "users"}: "users ", {"tenant_7", "orders"}: "", {"public", "users"}: "",
		{"tenant_template", "users"}: "",
		{"old_1", "u"}:               "old_1.u k",
	} {
		found := ""
		if name, captured := cfg.TableAt(relation[0], relation[1]); captured {
			table, _ := cfg.Table(name)
			found = name + " " + table.ShardKey
		}
		require.Equal(t, expected, found, relation)
	}
	for table, kept := range map[string]bool{"users": true, "billing.invoices": true, "billing.log_2": false} {
		_, ok := cfg.Search.Table(table)
		require.Equal(t, kept, ok, table)
	}
	orders, _ := cfg.Search.Table("orders")
	require.Equal(t, []string{"note"}, orders.Columns)
}

func TestAWildcardTakesNeitherPublicNorSkippedSchemasForTenants(t *testing.T) {
	cfg, err := Parse([]byte(withoutTables+`
tables: {"*": {schemas: "*"}, "backup_*.*": {skip: true}}
search: {url: "http://search", tables: {"*": {}}}
`), "")
	require.NoError(t, err)
	for schema, isTenant := range map[string]bool{"acme": true, "public": false, "backup_2027": false} {
		_, captured := cfg.TableAt(schema, "users")
		require.Equal(t, isTenant, captured, schema)
	}
}

func TestEntriesThatContradictThemselvesAreRefused(t *testing.T) {
	for tables, problem := range map[string]string{
		`{t: {local: true, shard_key: k}}`:                 "needs exactly one",
		`{t: {local: true, only: [a], exclude: [b]}}`:      "cannot be combined with exclude",
		`{t: {reference: s1, replicate: true, only: []}}`:  "no excluded column",
		`{t: {local: true}, a.t: {schemas: "x*"}}`:         "without one",
		`{"*": {local: true}, "public.*": {skip: true}}`:   "is the same table as",
		`{"*": {local: true}, t: {skip: true}}`:            "is skipped under tables",
		`{"t*": {reference: s1, replicate: true}}`:         "named exactly",
		`{"billing.*": {local: true}, "u*": {skip: true}}`: "is not listed under tables",
	} {
		_, err := Parse([]byte(withoutTables+"search: {url: 'http://search', tables: {t: {}}}\ntables: "+tables), "")
		require.ErrorContains(t, err, problem, tables)
	}
}

func FuzzGlobAgreesWithARegularExpression(f *testing.F) {
	f.Add("a*b*b", "abb")
	f.Add("a*a", "a")
	f.Add("*", "")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		expression, err := regexp.Compile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		if err == nil && utf8.ValidString(name) {
			require.Equal(t, expression.MatchString(name), newGlob(pattern).matches(name))
		}
	})
}
