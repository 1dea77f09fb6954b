package production_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// awaitSeries waits for a scrape that has all of these lines, less the prefix shardstream_, and returns it.
func awaitSeries(t *testing.T, process *rig.Process, lines ...string) (scrape string) {
	t.Helper()
	rig.Until(t, fmt.Sprint("the metrics have ", lines), func() bool {
		scrape = process.Get("/metrics").Body
		for _, line := range lines {
			if !strings.Contains(scrape, "\nshardstream_"+line) {
				return false
			}
		}
		return true
	})
	return scrape
}

func TestMetricsNameTheShardOrTargetInTroubleAndOutlastSilentServers(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.FillShop(10, 100)
	shard := stacktest.NewProxy(t, r.Shards["s2"].Server.Addr())
	store := stacktest.NewProxy(t, r.Stores["g1"].Server.Addr())
	r.Set("shards.s2.url", "%q", shard.URL(r.Shards["s2"].URL))
	r.Set("gsi.stores.g1.url", "%q", store.URL(r.Stores["g1"].URL))
	r.Must("setup")
	r.Must("backfill", "--shard", "s1", "--table", "orders")
	api := r.Start("--roles", "api")
	awaitSeries(t, api, `slot_state{shard="s1",state="inactive"} 1`, `target_whole{shard="s2",target="gsi.g2"} 0`,
		`backfills_open{shard="s1"} 1`, `backfills_open{shard="s2"} 0`,
		`backfill_progress_ratio{shard="s1",table="orders"} 0`)

	worker := r.Start("--roles", "capture,gsi", "--listen", "127.0.0.1:0")
	awaitSeries(t, api, `slot_state{shard="s1",state="active"} 1`, `shard_era{shard="s2"} 1`,
		`backfills_open{shard="s1"} 0`,
		`target_whole{shard="s2",target="gsi.g2"} 1`, `target_lag_seconds{shard="s2",target="gsi.g1"}`,
		`target_dead_letters{target="gsi.g1"} 0`,
		`target_log_lost{target="gsi.g2"} 0`, "topic_exists 1", "control_up 1")
	require.NotContains(t, awaitSeries(t, worker, `capture_reading{shard="s1"} 1`), "shardstream_shard_up")

	r.Shards["s1"].Exec(`ALTER TABLE orders DROP CONSTRAINT orders_pkey CASCADE`)
	awaitSeries(t, api, `target_paused_views{shard="s1",target="gsi.g2"} 1`,
		`target_paused_views{shard="s2",target="gsi.g2"} 0`)

	shard.BlackHole()
	store.BlackHole()
	scrape := awaitSeries(t, api, `shard_up{shard="s2"} 0`, `target_up{target="gsi.g1"} 0`, "control_up 0",
		`shard_up{shard="s1"} 1`, `target_up{target="gsi.g2"} 1`, `target_backlog_records{target="gsi.g2"}`)
	require.NotContains(t, scrape, `slot_retained_bytes{shard="s2"}`)
	require.NotContains(t, scrape, `target_dead_letters{target="gsi.g1"}`)
	require.Equal(t, http.StatusOK, api.Get("/readyz").Status)
	shard.Restore()
	store.Restore()

	worker.Stop()
	_, err := superuser(t, r.Kafka).
		DeleteTopics(t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{r.Name + ".changes"}})
	require.NoError(t, err)
	awaitSeries(t, api, "topic_exists 0", "kafka_up 1")
}

func TestAScrapeOutlastsSilentKafkaSearchAndClickHouse(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	silent := stacktest.NewProxy(t, r.Shards["s1"].Server.Addr())
	silent.BlackHole()
	r.Set("kafka.brokers", "%q", silent.Addr())
	r.Set("search", `{url: "http://%s", tables: {orders: {}}}`, silent.Addr())
	r.Set("analytics", `{url: "clickhouse://%s?dial_timeout=10m", tables: {orders: {}}}`, silent.Addr())
	scrape := awaitSeries(t, r.Start("--roles", "api"), "kafka_up 0", `target_up{target="search"} 0`,
		`target_up{target="analytics"} 0`, "control_up 1")
	require.NotContains(t, scrape, "topic_exists")
}

func TestStatusWatchShowsSharesAndHotKeysButNoBackfill(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Stores: 1})
	s := r.FillShop(10, 100)
	r.Up()
	hot := s.ShardOf(7)
	repeat(t, r.Shards[hot], 20, `UPDATE merchants SET created_at = now() WHERE merchant_id = 7`)
	text, lines := r.Spawn("status", "--watch"), r.Spawn("status", "--watch", "--json")
	text.AwaitLog("HOT KEY")
	lines.AwaitLog(`"hot_keys":[{`)
	r.Must("backfill", "--wait")
	seen := strings.Count(lines.Log(), "\n")
	rig.Until(t, "the backfill's second has been shown", func() bool {
		return strings.Count(lines.Log(), "\n") > seen+2
	})
	text.Stop()
	lines.Stop()

	require.Regexp(t, `(?m)^`+hot+` +streaming .* 100\.0%$`, text.Log())
	require.Regexp(t, `(?m)^7 +`+hot+` +[\d.]+ +100\.0%$`, text.Log())
	require.NotContains(t, text.Log(), "\x1b")
	type watched struct {
		Traffic struct {
			HotKeys []any `json:"hot_keys"`
		} `json:"traffic,omitempty"`
	}
	mostHotKeys := 0
	for line := range strings.Lines(lines.Log()) {
		mostHotKeys = max(mostHotKeys, len(rig.Decode[watched](t, line).Traffic.HotKeys))
	}
	require.Equal(t, 1, mostHotKeys, lines.Log())
}
