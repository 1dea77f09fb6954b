package clickhouse

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestTheQueriesAndSettingsOfTheAnalystsPageWork(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/analytics.md")
	require.NoError(t, err)
	blocks := func(language string) [][]string {
		return regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	}
	documented, err := config.Parse([]byte(`
name: shop
kafka: {brokers: ["127.0.0.1:9092"]}
control: {url: "postgres://db/control"}
shards: {s1: {url: "postgres://db/shop"}}
tables: {"*": {shard_key: merchant_id}}
`+blocks("yaml")[0][1]), t.TempDir())
	require.NoError(t, err)

	orders := shopOrders(t)
	merchants, err := schema.NewTable("merchants", []schema.Column{
		col("merchant_id", id.Type), col("name", typeOf("text")), col("owner_email", typeOf("text")),
		col("country", typeOf("text")), col("created_at", typeOf("timestamptz")),
	}, []string{"merchant_id"}, "merchant_id")
	require.NoError(t, err)
	items, err := schema.NewTable("order_items", []schema.Column{
		col("item_id", id.Type), col("merchant_id", id.Type), col("order_id", id.Type), col("sku", typeOf("text")),
		col("quantity", typeOf("int4")), col("price", numeric(12, 2)),
	}, []string{"merchant_id", "item_id"}, "merchant_id")
	require.NoError(t, err)
	refunds, err := schema.Define(schema.Table{
		Name: "refunds", Kind: schema.Local, PrimaryKey: []string{"id"},
		Columns: []schema.Column{id, col("order_id", id.Type), col("amount", numeric(12, 2))},
	})
	require.NoError(t, err)
	now := time.Now().UTC().Format("2006-01-02 15:04:05+00")
	rows := map[string]*sink.Change{
		"merchants": sinktest.Change(merchants, 1, nil, text("1", "Acme", "ann@example.com", "NZ", now)),
		"orders": sinktest.Change(orders, 2, nil,
			text("1", "7", "bo@example.com", "Bo", "paid", "19.90", null, `{"channel": "web"}`, now)),
		"order_items": sinktest.Change(items, 3, nil, text("1", "1", "7", "mug", "2", "9.95")),
		"refunds":     sinktest.Change(refunds, 4, nil, text("1", "7", "9.95")),
	}
	target := open(t, configFor(t, documented.Name, documented.Analytics.Tables))
	content := checkpoint.New(4)
	content.Partitions, content.Sources["s1"] = 1, &checkpoint.Source{Time: time.Now()}
	batch := &sink.Batch{Checkpoints: []sink.Checkpoint{{Revision: 1, Ledger: content.JSON()}}}
	for _, view := range sinktest.Install(t, target, sinktest.Shapes(merchants, orders, items, refunds)) {
		batch.Work = append(batch.Work, &sink.Work{View: view, Changes: []*sink.Change{rows[view.Table]}})
	}
	require.NoError(t, target.Apply(t.Context(), sinktest.Pack(t, target, batch)))

	require.NotEmpty(t, blocks("sql"))
	for _, block := range blocks("sql") {
		for query := range strings.SplitSeq(strings.TrimSuffix(block[1], ";\n"), ";\n") {
			require.NotEmpty(t, ask(t, query), query)
		}
	}
	require.NoError(t, managed.Run(t.Context(), append(target.Destroy(), target.step("DROP DATABASE shop"))))
}
