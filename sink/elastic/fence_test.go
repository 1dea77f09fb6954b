package elastic

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func (f *fixture) batchAt(revision int64, changes ...*sink.Change) *sink.Batch {
	batch := sinktest.Batch(f.view, changes...)
	batch.Checkpoints = []sink.Checkpoint{{Revision: revision}}
	return batch
}

// takeOver stores a checkpoint with no work, as a consumer does first.
func (f *fixture) takeOver(writer *Target, partition int, revision int64) {
	f.t.Helper()
	batch := &sink.Batch{Checkpoints: []sink.Checkpoint{{Partition: partition, Revision: revision}}}
	require.NoError(f.t, writer.Apply(f.t.Context(), batch))
}

// holdNextBulk keeps the body of the next bulk request from the server, and gives the writer what answer does.
func (f *fixture) holdNextBulk(answer func(http.ResponseWriter)) <-chan string {
	held := make(chan string, 1)
	f.intercept(func(w http.ResponseWriter, _ *http.Request, body string) {
		f.onBulk.Store(nil)
		held <- body
		answer(w)
	})
	return held
}

// forgetDeletes returns once the server has forgotten the versions of the documents deleted so far.
func (f *fixture) forgetDeletes() {
	f.t.Helper()
	probe := f.indexPath() + "/_doc/probe?version_type=external&version="
	ask(f.t, "DELETE", probe+"9", "")
	require.Eventually(f.t, func() bool {
		status, _ := ask(f.t, "PUT", probe+"1", "{}")
		return status == http.StatusCreated
	}, 20*time.Second, 100*time.Millisecond)
	must(f.t, "DELETE", probe+"2", "")
}

func TestHeldRequestCannotBringBackADeletedRow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{Settings: object{"gc_deletes": "1s"}})
	ctx, late := t.Context(), ""
	f.takeOver(f.Target, 0, 1)

	// The writer lives, and has sent the request again. The row is deleted by the next batch, or swept by the same one.
	revision := int64(1)
	next := func(changes ...*sink.Change) *sink.Batch {
		revision++
		return f.batchAt(revision, changes...)
	}
	for _, answer := range []func(http.ResponseWriter){
		func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		func(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) },
	} {
		held := f.holdNextBulk(answer)
		require.NoError(t, f.Apply(ctx, next(f.put("1", "1", "deleted"))))
		require.NoError(t, f.Apply(ctx, next(f.del("1", "1", "deleted"))))
		late += <-held
	}
	held := f.holdNextBulk(func(w http.ResponseWriter) { w.WriteHeader(http.StatusGatewayTimeout) })
	truncated := next(f.put("1", "2", "swept"))
	truncated.Work[0].Sweeps = []sink.Sweep{{Below: f.version}}
	require.NoError(t, f.Apply(ctx, truncated))
	late += <-held
	f.forgetDeletes()
	must(t, "POST", "/_bulk", late)
	f.expect(everything)

	// The writer is killed while it waits, and so can do nothing about its request.
	killed, kill := context.WithCancel(ctx)
	held = f.holdNextBulk(func(http.ResponseWriter) { kill() })
	insert := f.put("1", "3", "deleted by the successor")
	require.Error(t, f.Apply(killed, f.batchAt(revision+1, insert)))
	successor := f.open(serverURL(t))
	revision++
	f.takeOver(successor, 0, revision)
	require.NoError(t, successor.Apply(ctx, next(insert, f.del("1", "3", "deleted by the successor"))))
	f.forgetDeletes()
	must(t, "POST", "/_bulk", <-held)
	f.expect(everything)
}

func TestWritersShareTheAliasUnlessOneHasLostItsPartition(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	ctx := t.Context()
	f.takeOver(f.Target, 0, 1)
	require.NoError(t, f.Apply(ctx, f.batchAt(2, f.put("1", "1", "x"))))

	neighbour := f.open(serverURL(t))
	f.takeOver(neighbour, 1, 1)
	elsewhere := f.batchAt(2, f.put("2", "1", "x"))
	elsewhere.Checkpoints[0].Partition = 1
	require.NoError(t, neighbour.Apply(ctx, elsewhere))
	require.NoError(t, f.Apply(ctx, f.batchAt(3, f.put("1", "2", "x"))))
	require.Equal(t, neighbour.aliases, f.aliases, "taking up an alias does not revoke it")

	f.takeOver(neighbour, 0, 4)
	require.NoError(t, neighbour.Apply(ctx, f.batchAt(5, f.put("1", "3", "x"))))
	for range 2 {
		require.ErrorIs(t, f.Apply(ctx, f.batchAt(4, f.put("1", "4", "of a writer that was frozen"))), sink.ErrFenced)
	}
	f.expect(everything, "1:1", "2:1", "1:2", "1:3")
	indexes, err := f.describe(ctx, nil, aliasesPart)
	require.NoError(t, err)
	require.Len(t, indexes[f.names.index(f.view)].Aliases, 5, "revoked aliases do not pile up")
}
