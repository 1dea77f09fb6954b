package elastic

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func (f *fixture) batchAt(revision int64, changes ...*sink.Change) *sink.Batch {
	batch := sinktest.Batch(f.view, changes...)
	batch.Checkpoints = []sink.Checkpoint{{Revision: revision}}
	return batch
}

func repairOf(keys ...string) []repairCall {
	return []repairCall{{"a", schema.Scope{Table: "notes", Keys: keys, Target: "search"}}}
}

func TestRowBroughtBackByAStalledWriterDoesNotStay(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{Settings: object{"gc_deletes": "1s"}})
	held, wake, done := make(chan struct{}), make(chan struct{}), make(chan error)
	f.intercept(func(w http.ResponseWriter, r *http.Request, body string) {
		f.onBulk.Store(nil)
		close(held)
		<-wake
		f.forward(w, r, body)
	})
	stale := f.batchAt(1, f.put("7", "1", "late"))
	go func() { done <- f.Apply(t.Context(), stale) }()
	<-held
	successor := f.open(serverURL(t))
	require.NoError(t, successor.Apply(t.Context(), f.batchAt(1, f.del("7", "1", "late"))))
	require.Eventually(t, func() bool {
		must(t, "POST", f.indexPath()+"/_refresh", "")
		// Once the tombstone has expired, a write with an older version passes.
		status, _ := ask(t, "PUT", f.indexPath()+"/_doc/7:1?version=0&version_type=external", "{}")
		return status == http.StatusCreated
	}, 20*time.Second, 200*time.Millisecond)

	f.repaired = nil
	close(wake)
	require.ErrorIs(t, <-done, sink.ErrFenced)
	f.expect(`{"match":{"note":"late"}}`, "7:1")
	require.Equal(t, repairOf("7"), f.repaired)

	backfill := f.batchAt(2)
	backfill.Work[0].Sweeps = []sink.Sweep{{Below: f.version, Source: "a", Keys: f.repaired[0].scope.Keys}}
	require.NoError(t, successor.Apply(t.Context(), backfill))
	f.expect(everything)
}

func TestFencedWriterRepairsWhatItStoredUntilTheShardTakesIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	require.NoError(t, f.open(serverURL(t)).Apply(t.Context(), f.batchAt(1)))
	queue := f.repairs.queue
	f.repairs.queue = func(context.Context, string, schema.Scope) error { return errors.New("shard is down") }
	err := f.Apply(t.Context(),
		f.batchAt(1, f.put("2", "1", "x"), f.put("1", "2", "x"), f.put("1", "3", "x"), f.del("3", "4", "x")))
	require.ErrorIs(t, err, sink.ErrFenced)
	require.ErrorContains(t, err, "shard is down")
	f.write()

	f.repairs.queue = queue
	require.Eventually(t, func() bool { return f.try() == nil && len(f.repaired) > 0 }, 10*time.Second,
		10*time.Millisecond)
	f.write()
	require.Equal(t, repairOf("1", "2"), f.repaired)
}

func TestWriterThatSleptBetweenBatchesWritesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	require.NoError(t, f.Apply(t.Context(), f.batchAt(1)))
	require.NoError(t, f.open(serverURL(t)).Apply(t.Context(), f.batchAt(2)))
	f.ownership.renewed = time.Now().Add(-time.Minute)
	require.ErrorIs(t, f.Apply(t.Context(), f.batchAt(2, f.put("1", "1", "x"))), sink.ErrFenced)
	f.expect(everything)
	require.Empty(t, f.repaired)
}

func TestBulkOfUnknownOutcomeIsRepaired(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	for name, fault := range map[string]func(http.ResponseWriter){
		"lost answer":     func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"gateway timeout": func(w http.ResponseWriter) { w.WriteHeader(http.StatusGatewayTimeout) },
	} {
		f.repaired = nil
		f.intercept(func(w http.ResponseWriter, _ *http.Request, _ string) {
			f.onBulk.Store(nil)
			fault(w)
		})
		f.write(f.put("5", "1", name))
		require.Equal(t, repairOf("5"), f.repaired, name)
	}
}

func TestSlowBulkIsRepaired(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{Settings: object{"gc_deletes": "1s"}})
	f.intercept(func(w http.ResponseWriter, r *http.Request, body string) {
		time.Sleep(600 * time.Millisecond) // the fault itself
		f.forward(w, r, body)
	})
	f.write(f.put("5", "1", "x"))
	require.Equal(t, repairOf("5"), f.repaired)
}

func TestOutageOrShutdownAloneNeedsNoRepair(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	stopped := httptest.NewServer(nil)
	stopped.Close()
	unreachable := f.open(stopped.URL)
	unreachable.client.retryLimit = 100 * time.Millisecond
	require.ErrorContains(t, unreachable.Apply(t.Context(), f.batchAt(1, f.put("1", "1", "x"))), "refused")

	ctx, cancel := context.WithCancel(t.Context())
	f.intercept(func(w http.ResponseWriter, _ *http.Request, _ string) {
		cancel()
		_, err := w.Write([]byte(`{"items":[{"index":{"status":201}}]}`))
		assert.NoError(t, err)
	})
	require.ErrorIs(t, f.Apply(ctx, f.batchAt(1, f.put("1", "1", "x"))), context.Canceled)
	require.Empty(t, f.repaired)
}
