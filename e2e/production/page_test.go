package production_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

const (
	token  = "a-long-random-word"
	markup = `<img src=x onerror="document.title='run'">`
	// markupTable has no dot or double quote, so it is its own name in the configuration.
	markupTable = `<img src=x onerror=alert(1)>`
)

var screenshot = flag.String("screenshot", "", "write a picture of a busy pipeline's status page to this file")

// repeat runs a statement at a steady pace until the test ends.
func repeat(t *testing.T, shard *rig.Database, perSecond rate.Limit, sql string, args ...any) {
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		var err error
		for pace := rate.NewLimiter(perSecond, 1); err == nil && pace.Wait(ctx) == nil; {
			_, err = shard.Pool.Exec(context.Background(), sql, args...)
		}
		ended <- err
	}()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
	})
}

func TestThePageOfAnAPIOnlyProcessShowsThePipelineAndKeepsMarkupAsText(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1,
		Schema: `CREATE TABLE "` + markupTable +
			`" (tenant text PRIMARY KEY, label text, writes int NOT NULL DEFAULT 0)`,
		Tables: `{"` + markupTable + `": {shard_key: tenant}}`,
		Indexes: `{by_label: {table: "` + markupTable + `", columns: [label], include: [label]},
			sorted: {table: "` + markupTable + `", columns: [label], order_by: [writes]}}`,
	})
	r.Set("api.tokens", "[%s]", token)
	r.Set("audit.rows_per_second", "100000")
	r.Shards["s2"].Exec(`INSERT INTO "`+markupTable+`" VALUES ($1, $1)`, markup)
	r.Must("setup")
	api := r.Start("--roles", "api")
	host := strings.TrimPrefix(api.URL(), "http://")
	b := newBrowser(t)
	b.do(chromedp.Navigate("http://anyone:" + token + "@" + host + "/"))

	b.await("#verdict", "A shard is not being read")
	require.Equal(t, 2, b.count("#shards .shard.warn"))
	b.lookUp("by_label", markup)
	b.await("#matches .bad", "allow_incomplete")
	r.Must("backfill", "--shard", "s2")
	b.await("#work", markupTable)

	r.Start("--roles", "capture,gsi")
	repeat(t, r.Shards["s2"], 20, `UPDATE "`+markupTable+`" SET writes = writes + 1`)
	b.await("#verdict", "All targets are current")
	b.await("#hot-keys td", markup)
	b.await("#shards .shard:nth-child(2)", "100%")
	b.await("#work", "None is running")
	b.await("#audit", " s ago")
	require.Contains(t, b.text("#targets"), "dead letters 0")
	rig.Until(t, "each plot has a line", func() bool { return b.count(`.plot path[d*="L"]`) == 3 })
	b.lookUp("by_label", markup)
	b.await("#matches", "tenant="+markup)
	require.Equal(t, "s2", b.text("#matches td"))
	b.lookUp("sorted", markup)
	evaluate[bool](b, `document.querySelector("#keys [name=lte]").value = "-1";
		document.querySelector("#lookup button").click(); true`)
	b.await("#matches", "No row has this key")

	r.Shards["s1"].AsSuperuser(`ALTER TABLE "` + markupTable + `" DROP CONSTRAINT "` + markupTable + `_pkey"`)
	b.await("#problems", markupTable)
	require.Zero(t, b.count("main img, #problems img"))
	require.Equal(t, r.Name+" · Shardstream", evaluate[string](b, "document.title"))
	b.requireCleanVisit(host)
	require.Contains(t, evaluate[string](b, `try { document.body.innerHTML = "<p>" } catch (error) { error.message }`),
		"TrustedHTML")

	require.NotContains(t, api.Request(http.MethodGet, "/metrics", "", "Authorization", "Bearer "+token).Body+api.Log(),
		"document.title")
	api.Kill()
	b.await("#verdict", "No answer from the server")
}

// moveReads leaves a move open, halfway.
func moveReads(r *rig.Rig, key, to string) {
	r.T.Helper()
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	r.Must("reshard", "start", "--key", key, "--to", to, "--wait")
	r.Must("reshard", "switch-reads")
}

func TestAnOpenMoveAndDuplicatesShowOnThePageInStatusAndInTheMetrics(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Stores: 1})
	r.Set("placement", "{ring: {}}")
	to := map[string]string{"s1": "s2", "s2": "s1"}[r.FillShop(4, 40).ShardOf(1)]
	process := r.Up()
	awaitSeries(t, process, "move_open 0", `target_duplicate_keys{target="gsi.g1"} 0`)
	r.EachShard(`UPDATE merchants SET owner_email = 'shared@example.com'`)
	r.Wait()
	moveReads(r, "1", to)

	report := r.Try("status").Stdout
	require.Regexp(t, `(?m)^merchants_by_email +gsi.g1 +1 +s\d \{"merchant_id"`, report)
	require.Regexp(t, `(?m)^MOVE .*\n\d+ +1 of 1 +0 of 1 +ready`, report)
	awaitSeries(t, process, "move_open 1", "move_switched_ratio 0", `target_duplicate_keys{target="gsi.g1"} 1`)
	b := newBrowser(t)
	b.do(chromedp.Navigate(process.URL()))
	b.await("#targets", "merchants_by_email has 1 duplicate key")
	b.await("#work", "ready")
	require.Regexp(t, `1 of 1\s+0 of 1`, b.text("#work"))
}

func TestAnotherSitesPageCannotUseTheAPIOnLoopback(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	api := r.Start("--roles", "api")
	require.Equal(t, http.StatusOK, api.Get("/v1/status").Status)
	for _, path := range []string{"/", "/v1/status", "/metrics", "/v1/placement"} {
		require.Equal(t, http.StatusForbidden,
			api.Request(http.MethodGet, path, "", "Host", "rebound.example").Status, path)
		require.Equal(t, http.StatusForbidden,
			api.Request(http.MethodGet, path, "", "Origin", "http://other.example").Status, path)
	}

	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><a href="%s/">status</a>`, api.URL())
	}))
	t.Cleanup(site.Close)
	b := newBrowser(t)
	b.do(chromedp.Navigate(site.URL))
	require.Equal(t, "refused",
		evaluate[string](b, fmt.Sprintf(`fetch("%s/v1/status").then(() => "read", () => "refused")`, api.URL())))
	// A page may embed what it may not read, and learn from whether that works.
	icon := fmt.Sprintf(
		`Object.assign(new Image(), {src: "%s/assets/icon.svg"}).decode().then(() => "shown", () => "refused")`,
		api.URL())
	require.Equal(t, "refused", evaluate[string](b, icon))

	_, err := chromedp.RunResponse(b.tab, chromedp.Click(chromedp.CSS("a")))
	require.NoError(t, err)
	b.await("#name", r.Name)
	require.Equal(t, "shown", evaluate[string](b, icon))
}

// The picture in the README is this test's, with -screenshot.
func TestThirtyTwoShardsFitOnOneScreen(t *testing.T) {
	t.Parallel()
	var api *rig.Process
	if *screenshot == "" {
		// Shards that do not exist cost nothing, and have the longest labels.
		r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
		for i := 2; i <= 32; i++ {
			r.Set(fmt.Sprintf("shards.s%d.url", i), "%q",
				r.Shards["s1"].Server.URLFor(r.Shards["s1"].Role, r.Shards["s1"].Password, fmt.Sprint("absent", i)))
		}
		api = r.Start("--roles", "api")
	} else {
		api = busyShop(t)
	}
	b := newBrowser(t)
	b.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(api.URL()))
	b.await("#shards .shard:nth-child(32)", "s32")
	require.Contains(t, b.text("#shards .shard:nth-child(2)"), "s2\n")
	require.Less(t, evaluate[float64](b, `document.querySelector(".flow").getBoundingClientRect().bottom`), 800.0)
	if *screenshot != "" {
		b.saveScreenshot()
	}
	for _, width := range []int64{1280, 400} {
		b.do(chromedp.EmulateViewport(width, 800))
		rig.Until(t, "nothing overflows", func() bool {
			return evaluate[bool](b,
				`[document.documentElement, ...document.querySelectorAll(".shard, .node")]
					.every((e) => e.scrollWidth <= e.clientWidth)`)
		})
	}
}

func busyShop(t *testing.T) *rig.Process {
	r := rig.New(t, rig.Options{Servers: rig.Shards(32)})
	r.Set("name", "shop")
	r.Name = "shop"
	r.Set("placement", "{ring: {}}")
	r.WithSearch(nil, "{orders: {}}")
	r.WithAnalytics(nil, "{orders: {}}")
	r.Set("backfill", "{chunk_rows: 100, rows_per_second: 100}")
	s := r.FillShop(320, 6400)
	process := r.Up()
	r.Write(s, &shop.Load{Clients: 2, PerSecond: 300, Orders: 20, Seed: 1})
	for merchant, perSecond := range map[int]rate.Limit{42: 24, 117: 13, 8: 7} {
		repeat(t, r.Shards[s.ShardOf(merchant)], perSecond,
			`UPDATE merchants SET created_at = now() WHERE merchant_id = $1`, merchant)
	}
	moveReads(r, "42", s.ShardOf(9))
	for i, merchant := range []int{3, 5, 7} {
		r.Shards[s.ShardOf(merchant)].Exec(`INSERT INTO orders SELECT $1, n, NULL, '', 'new', 1
			FROM generate_series(100, $2::int) n`, merchant, 9000+5000*i)
		r.Must("backfill", "--table", "orders", "--shard", s.ShardOf(merchant))
	}
	r.Shards[s.ShardOf(42)].Exec(`INSERT INTO orders VALUES (42, 1001, 'ann@example.com', 'Ann', 'paid', 12.50)`)
	r.Shards[s.ShardOf(117)].Exec(`INSERT INTO orders VALUES (117, 2047, 'Ann@Example.com', 'Ann', 'shipped', 80)`)
	return process
}

func (b *browser) saveScreenshot() {
	rig.Until(b.t, "the plots have filled", func() bool {
		return evaluate[int](b, `document.querySelector("#lag-plot path").getAttribute("d").split("L").length`) > 35
	})
	b.lookUp("orders_by_email", "ann@example.com")
	b.await("#matches", "2 rows")
	require.NoError(b.t, os.WriteFile(*screenshot, perform(b, chromedp.FullScreenshot(100)), 0o644))
}
