package production_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

type ruleGroup struct {
	Rules []struct {
		Alert, Expr string
		Annotations map[string]string
	}
}

func alertRules(t *testing.T) ruleGroup {
	var file struct{ Groups []ruleGroup }
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, repository, "deploy/monitoring/alerts.yml")), &file))
	return file.Groups[0]
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, repository, "deploy/monitoring/dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

// promQL is a real Prometheus with the alert rules.
type promQL struct {
	t   *testing.T
	url string
}

// startPrometheus scrapes each address as the job of that name.
func startPrometheus(t *testing.T, jobs map[string]string) promQL {
	rules, err := filepath.Abs(filepath.Join(repository, "deploy/monitoring/alerts.yml"))
	require.NoError(t, err)
	settings := fmt.Sprintf(
		"global: {scrape_interval: 2s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs:\n", rules)
	for job, address := range jobs {
		settings += fmt.Sprintf("- {job_name: %s, static_configs: [{targets: [%q]}]}\n",
			job, strings.TrimPrefix(address, "http://"))
	}
	return promQL{t, "http://" + stacktest.NewPrometheus(t, settings).Addr()}
}

// query gives the labels of each series in the result.
func (p promQL) query(expression string) (series []map[string]string) {
	p.t.Helper()
	status, body := ask(p.t, http.DefaultClient, p.url+"/api/v1/query?query="+url.QueryEscape(expression), "")
	require.Equal(p.t, http.StatusOK, status, "%s: %s", expression, body)
	var answer struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}
	require.NoError(p.t, json.Unmarshal([]byte(body), &answer))
	for _, result := range answer.Data.Result {
		series = append(series, result.Metric)
	}
	return series
}

// alerts names those that are pending or firing.
func (p promQL) alerts(selector string) []string {
	names := map[string]bool{}
	for _, labels := range p.query("ALERTS{" + selector + "}") {
		names[labels["alertname"]] = true
	}
	return slices.Sorted(maps.Keys(names))
}

var metricName = regexp.MustCompile(`\b(?:shardstream|process|go)_[a-z_]+`)

// declaredCounters reads the source, since a counter is in no scrape until it has counted something.
func declaredCounters(t *testing.T) (names []string) {
	declaration := regexp.MustCompile(`telemetry\.Counter\("(\w+)"`)
	require.NoError(t, filepath.WalkDir(repository, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") {
			for _, match := range declaration.FindAllStringSubmatch(readFile(t, path), -1) {
				names = append(names, "shardstream_"+match[1])
			}
		}
		return err
	}))
	return names
}

// Every series of a pipeline in which all has gone wrong. N rises with each scrape.
const troubledSeries = `shardstream_slot_state{shard="s1",state="active"} 0
shardstream_shard_paused{shard="s1"} 0
shardstream_shard_up{shard="s2"} 0
shardstream_kafka_up 0
shardstream_slot_retained_bytes{shard="s1"} Ne10
shardstream_slot_given_up{shard="s1"} 1
shardstream_target_lag_seconds{shard="s1",target="search"} 61
shardstream_target_whole{shard="s1",target="analytics"} 0
shardstream_target_up{target="gsi.g1"} 0
shardstream_lookup_seconds_count{index="i",status="503"} N
shardstream_shard_era{shard="s1"} N
shardstream_backfills_failing{shard="s1"} 1
shardstream_target_paused_views{shard="s1",target="search"} 1
shardstream_target_log_lost{target="search"} 1
shardstream_target_dead_letters{target="search"} 1
shardstream_conflicts{kind="collision",shard="s1"} 1
shardstream_control_up 0
shardstream_audit_problem{target="search",view="orders"} 1
shardstream_audit_mended_rows{target="search",view="orders"} N
shardstream_search_expunge_failures_total N
shardstream_analytics_purge_failures_total N
shardstream_claim_cleanup_failures_total{index="i"} N
`

// A paused shard is not read, and so falls behind, by design.
const pausedSeries = `shardstream_slot_state{shard="s1",state="active"} 0
shardstream_shard_paused{shard="s1"} 1
shardstream_target_lag_seconds{shard="s1",target="search"} 600
`

func serveSeries(t *testing.T, series string) string {
	var scrapes atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.ReplaceAll(series, " N", fmt.Sprint(" ", scrapes.Add(1))))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheDashboardAndTheAlertsWorkOnTheRealMetrics(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Set("backfill", "{chunk_rows: 1, rows_per_second: 1}")
	process := r.Up()
	server := startPrometheus(t, map[string]string{
		"real": process.URL(), "troubled": serveSeries(t, troubledSeries), "paused": serveSeries(t, pausedSeries),
	})
	// At that pace, this backfill outlasts the test.
	r.FillShop(2, 1000)
	r.Must("backfill", "--table", "orders")
	process.Lookup("orders_by_email", "nobody@example.com", "allow_incomplete=true")
	scrape := awaitSeries(t, process, "backfill_progress_ratio", "capture_changes_total", "target_lag_seconds",
		"audit_problem")

	queries, rules := dashboardQueries(t), alertRules(t).Rules
	used, manual := strings.Join(queries, "\n")+troubledSeries, readFile(t, repository, "docs/monitoring.md")
	var all []string
	for _, rule := range rules {
		used += rule.Expr + "\n"
		require.Contains(t, manual, "`"+rule.Alert+"`")
		if !strings.HasPrefix(rule.Expr, "absent(") {
			all = append(all, rule.Alert)
		}
	}
	existing := slices.Concat(metricName.FindAllString(scrape, -1), declaredCounters(t))
	for _, name := range metricName.FindAllString(used, -1) {
		require.True(t, slices.Contains(existing, name), "there is no metric %s", name)
	}

	for _, query := range queries {
		query = strings.NewReplacer("$job", "real", "$__rate_interval", "5m").Replace(query)
		rig.Until(t, "there is data for "+query, func() bool {
			return len(server.query(query)) > 0 || strings.Contains(query, "_errors_total")
		})
	}
	slices.Sort(all)
	rig.Until(t, "every alert is raised for the troubled pipeline", func() bool {
		return slices.Equal(all, server.alerts(`job="troubled"`))
	})
	rig.Until(t, "the paused pipeline is scraped", func() bool {
		return len(server.query(`up{job="paused"} offset 2s == 1`)) > 0
	})
	rig.Until(t, "no other alert is raised", func() bool { return len(server.alerts(`job!="troubled"`)) == 0 })
}

func TestEachAlertLinksToASectionOfTheRunbook(t *testing.T) {
	t.Parallel()
	var sections []string
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)`).
		FindAllStringSubmatch(readFile(t, repository, "docs/runbook.md"), -1) {
		sections = append(sections, "docs/runbook.md#"+strings.ReplaceAll(strings.ToLower(heading[1]), " ", "-"))
	}
	rules := alertRules(t).Rules
	require.NotEmpty(t, rules)
	for _, rule := range rules {
		require.Contains(t, sections, rule.Annotations["runbook_url"], rule.Alert)
	}
}
