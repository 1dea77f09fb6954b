package elastic

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

var shopOrders = sinktest.Table("orders", "merchant_id int8", "order_id int8", "customer_email text",
	"customer_name text",
	"status text", "total numeric", "note text", "attributes jsonb", "created_at timestamptz")

func readPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/search.md")
	require.NoError(t, err)
	return string(page)
}

func codeBlocks(t *testing.T, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readPage(t), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestQueriesOfThePageFindWhatItSays(t *testing.T) {
	t.Parallel()
	f := unprepared(t, "shop", shopOrders, config.SearchTable{})
	f.install()
	rows := sinktest.Batch(f.view,
		f.put("1", "1", "bo@example.com", "Bo", "open", "9.00", "No gift wrap", `{"shipping": {"country": "DE"}}`,
			"2027-01-03 00:00:00+00"),
		f.put("42", "7", "ann@example.com", "Ann Lee", "paid", "120.50", "Please gift wrap it", `{"channel": "web"}`,
			"2027-01-02 10:00:00.123456+00"),
		f.put("2", "1", sinktest.Null, "Cy", "paid", "500.25", sinktest.Null, `{}`, "2026-12-31 00:00:00+00"),
		f.put("3", "1", sinktest.Null, "Di", "void", "NaN", sinktest.Null, `{}`, "2027-01-04 00:00:00+00"))
	rows.Work[0].Changes[1].Source = "s1"
	require.NoError(t, f.Apply(t.Context(), rows))
	require.Equal(t, decode[object](t, []byte(codeBlocks(t, "json")[0])), f.source("42:7"))

	expected := []struct{ ids, text string }{{ids: "42:7"}, {ids: "42:7 1:1"}, {text: `"revenue":{"value":620.75}`},
		{ids: "1:1"}, {ids: "3:1"},
		{ids: "42:7"}}
	queries := codeBlocks(t, "http")
	require.Len(t, queries, len(expected))
	for i, query := range queries {
		line, body, _ := strings.Cut(query, "\n")
		method, path, _ := strings.Cut(line, " ")
		answer := must(t, method, path, body)
		var ids []string
		for _, h := range hitsOf(t, answer) {
			ids = append(ids, h.ID)
		}
		require.Equal(t, expected[i].ids, strings.Join(ids, " "), query)
		require.Contains(t, string(answer), expected[i].text)
	}
}

func TestConfigurationOfThePagePassesSetup(t *testing.T) {
	t.Parallel()
	const rest = `
name: shop
kafka: {brokers: [127.0.0.1:9092]}
control: {url: "postgres://127.0.0.1/control"}
shards: {s1: {url: "postgres://127.0.0.1/shop"}}
tables: {orders: {shard_key: merchant_id}}
`
	cfg, err := config.Parse([]byte(rest+strings.ReplaceAll(codeBlocks(t, "yaml")[0], "${SEARCH_API_KEY}", "key")), ".")
	require.NoError(t, err)
	f := unprepared(t, stacktest.Name("p"), shopOrders, cfg.Search.Tables["orders"])
	_, err = managed.Plan(t.Context(), f, sinktest.Shapes(shopOrders))
	require.NoError(t, err)
}

func TestPageNamesEveryRuleAndTheHashedAlias(t *testing.T) {
	for _, name := range append(slices.Collect(searchRules.Names()), names("shop").alias("Order Items")) {
		require.Contains(t, readPage(t), "`"+name+"`")
	}
}
