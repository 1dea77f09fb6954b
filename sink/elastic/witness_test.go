package elastic

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// recorded gives the only view.
func (f *fixture) recorded() sink.View {
	f.t.Helper()
	views, err := f.Views(f.t.Context())
	require.NoError(f.t, err)
	require.Len(f.t, views, 1)
	return views[0]
}

func (f *fixture) replace() {
	f.t.Helper()
	lost := f.recorded()
	f.view = managed.NewGeneration(f.Target, lost, lost.Generation)
	steps, err := f.Replace(lost, f.view, []*schema.Table{f.table})
	require.NoError(f.t, err)
	f.run(steps)
	require.False(f.t, f.recorded().Lost)
}

func (f *fixture) truncate() {
	f.t.Helper()
	batch := sinktest.Batch(f.view)
	batch.Work[0].Sweeps = []sink.Sweep{{Below: f.version}}
	require.NoError(f.t, f.Apply(f.t.Context(), batch))
}

// each makes a change of the rows from 1 to 30.
func each(change func(values ...string) *sink.Change, note string) (changes []*sink.Change) {
	for id := range 30 {
		changes = append(changes, change("1", strconv.Itoa(id+1), note))
	}
	return changes
}

func (f *fixture) deleteByHand(query string) {
	must(f.t, "POST", f.indexPath()+"/_refresh", "")
	must(f.t, "POST", f.indexPath()+"/_delete_by_query", `{"query":`+query+`}`)
}

func TestOnlyOthersDeletesMakeAViewLost(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, numbersOnly)
	revision := int64(0)
	apply := func(changes ...*sink.Change) error {
		revision++
		return f.Apply(t.Context(), f.batchAt(revision, changes...))
	}
	for name, empty := range map[string]func(){
		"deletes":    func() { require.NoError(t, apply(each(f.del, "1")...)) },
		"a truncate": f.truncate,
		"rejections": func() {
			for range 2 { // the second time, the last witnesses are rewritten
				require.NoError(t, apply(each(f.put, "2")...))
			}
			require.NoError(t, apply(each(f.put, "no number")...))
		},
		"deletes, and a crash before the checkpoint": func() {
			f.intercept(func(w http.ResponseWriter, r *http.Request, body string) {
				f.intercept(func(w http.ResponseWriter, _ *http.Request, _ string) {
					w.WriteHeader(http.StatusForbidden)
				})
				f.forward(w, r, body)
			})
			require.Error(t, apply(each(f.del, "1")...))
			f.onBulk.Store(nil)
			revision--
		},
	} {
		require.NoError(t, apply(each(f.put, "1")...))
		empty()
		f.expect(everything)
		require.False(t, f.recorded().Lost, name)
	}

	require.NoError(t, apply(each(f.put, "1")...))
	f.deleteByHand(`{"range": {"id": {"lte": 3}}}`)
	require.False(t, f.recorded().Lost, "a few rows are left to the audit")

	f.deleteByHand(`{"range": {"id": {"lte": 29}}}`)
	require.ErrorIs(t, apply(each(f.put, "1")...), errEmptied, "writing the witnesses again must not hide the loss")
	require.True(t, f.recorded().Lost)
	f.replace()
	f.expect(everything, "1:30")
}

func TestIndexThatNoRecordNamesIsDeletedWithItsSuccessor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	orphan := "/" + f.names.index(f.nextGeneration())
	must(t, "DELETE", "/"+f.names.state(), "")
	f.install()
	status, _ := ask(t, "HEAD", orphan, "")
	require.Equal(t, http.StatusNotFound, status)

	must(t, "DELETE", "/"+f.names.deadLetters(), "")
	require.True(t, f.recorded().Lost, "nothing says which rows it lacks")
}
