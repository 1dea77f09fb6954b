package clickhouse

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func TestBacksOffWhileThereAreTooManyParts(t *testing.T) {
	t.Parallel()
	f := newUnmerged(t, config.AnalyticsTable{})
	f.apply(f.created(1, "1", january, "x"))
	f.apply(f.created(2, "2", january, "x"))
	ask(t, "ALTER TABLE "+f.storage()+" MODIFY SETTING parts_to_throw_insert = 2")
	deferred := func() float64 { return counted(t, "analytics_inserts_deferred_total", nil)[""] }
	before, applied := deferred(), make(chan error, 1)
	batch := f.batch(f.created(3, "3", january, "x"))
	batch.Checkpoints = []sink.Checkpoint{{Revision: 1, Ledger: checkpoint.New(4).JSON()}}
	go func() { applied <- f.Apply(t.Context(), batch) }()
	require.Eventually(t, func() bool { return deferred() >= before+2 }, 20*time.Second, 10*time.Millisecond)
	require.Empty(t, ask(t, "SELECT * FROM "+f.table(checkpointsTable)))

	ask(t, "SYSTEM START MERGES "+f.storage())
	ask(t, "OPTIMIZE TABLE "+f.storage()+" FINAL")
	require.NoError(t, <-applied)
	require.Equal(t, []string{"1", "2", "3"}, f.rows("id"))
}

func TestCheckpointsDoNotPileUpParts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	for next := range int64(40) {
		f.checkpoint(next+1, &checkpoint.Source{})
	}
	require.Eventually(t, func() bool {
		return ask(t, "SELECT uniqExact(_part) < 10 FROM "+f.table(checkpointsTable))[0] == "1"
	}, 20*time.Second, 50*time.Millisecond)
}

func TestAnOvertakenWriterIsStoppedBeforeItWrites(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	f.checkpoint(5, &checkpoint.Source{})
	batch := f.batch(f.created(1, "1"))
	batch.Checkpoints = []sink.Checkpoint{{Revision: 5, Ledger: checkpoint.New(2).JSON()}}
	require.ErrorIs(t, f.Apply(t.Context(), batch), sink.ErrFenced)
	require.Empty(t, f.rows("id"))
}

func TestWhatIsAppliedSurvivesAKilledServer(t *testing.T) {
	t.Parallel()
	server := stacktest.NewClickHouse(t)
	cfg := configFor(t, "killed", map[string]config.AnalyticsTable{"t": {}})
	cfg.Analytics.URL = server.URL() + "?async_insert=1&wait_for_async_insert=0"
	f := install(t, cfg, shapeOf(t, id))
	change := f.created(1, "1")
	f.apply(change)
	f.checkpoint(2, &checkpoint.Source{})
	require.NoError(t, server.Kill())
	require.Error(t, f.Apply(t.Context(), f.batch(f.created(2, "2"))))
	require.NoError(t, server.Start(t.Context()))

	f.requireAudited(change)
	checkpoints, err := managed.ReadCheckpoints(t.Context(), f)
	require.NoError(t, err)
	require.EqualValues(t, 2, checkpoints[0].Next)
}

func TestASilentServerDoesNotOutlastTheContext(t *testing.T) {
	t.Parallel()
	cfg := configFor(t, stacktest.Name("p"), map[string]config.AnalyticsTable{"t": {}})
	proxy := stacktest.NewProxy(t, stacktest.ClickHouse(t).Addr())
	cfg.Analytics.URL = proxy.URL(cfg.Analytics.URL)
	f := install(t, cfg, shapeOf(t, id))
	batch := f.batch(f.created(1, "1"))
	proxy.BlackHole()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(100*time.Millisecond, cancel)
	require.ErrorIs(t, f.Apply(ctx, batch), context.Canceled)
}

func TestWorksOverHTTPSWithACertificateFile(t *testing.T) {
	t.Parallel()
	plain, err := url.Parse(stacktest.ClickHouse(t).HTTPURL())
	require.NoError(t, err)
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(plain))
	t.Cleanup(front.Close)
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))

	cfg := configFor(t, stacktest.Name("p"), map[string]config.AnalyticsTable{"t": byTime})
	cfg.Analytics.URL = front.URL
	_, err = open(t, cfg).Prepare(t.Context())
	require.ErrorContains(t, err, "certificate")

	cfg.Analytics.URL = front.URL + "?ca_file=" + url.QueryEscape(authority)
	f := install(t, cfg, shapeOf(t, id, col("created_at", typeOf("timestamptz"))))
	kept := f.reread(2, "2", january)
	f.apply(f.created(1, "1", january), kept)
	f.applySweeps(sink.Sweep{Below: 9, Keys: []string{"1"}})
	f.checkpoint(10, &checkpoint.Source{})
	require.NoError(t, f.purgeDue(t.Context()))
	f.requireAudited(kept)
}

func TestErrorsHoldNoPasswordAndNoValue(t *testing.T) {
	t.Parallel()
	server := stacktest.ClickHouse(t)
	// A failed login ends the local stack's server, so a stand-in refuses it.
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		w.Header().Set("X-ClickHouse-Exception-Code", "516")
		http.Error(w, "Code: 516. DB::Exception: wrong password "+password+". (AUTHENTICATION_FAILED)",
			http.StatusForbidden)
	}))
	t.Cleanup(refusing.Close)
	down := stacktest.NewProxy(t, server.Addr())
	down.Refuse()
	for _, address := range []string{
		refusing.URL, down.URL(server.URL()), down.URL(server.HTTPURL()), refusing.URL + "?dial_timeout=secret",
		refusing.URL + "/%secret",
	} {
		cfg := configFor(t, "refused", nil)
		cfg.Analytics.URL = strings.Replace(address, "://", "://ann:secret@", 1)
		targets, err := Kind.Open(cfg, nil)
		if err == nil {
			_, err = targets[0].Prepare(t.Context())
			targets[0].Close()
		}
		require.ErrorContains(t, err, "analytics.url")
		require.NotContains(t, err.Error(), "secret")
	}
	for _, address := range []string{server.URL(), server.HTTPURL()} {
		cfg := configFor(t, stacktest.Name("p"), map[string]config.AnalyticsTable{"t": {OrderBy: []string{"note"}}})
		cfg.Analytics.URL = address
		f := install(t, cfg, shapeOf(t, id, col("note", typeOf("text"))))
		ask(t, fmt.Sprintf("ALTER TABLE %s ADD COLUMN _parsed Nullable(Int8) DEFAULT toInt8(assumeNotNull(note))",
			f.storage()))
		err := f.Apply(t.Context(), f.batch(f.created(1, "1", "secret")))
		require.ErrorContains(t, err, "CANNOT_PARSE_TEXT")
		require.NotContains(t, err.Error(), "secret")
	}
}
