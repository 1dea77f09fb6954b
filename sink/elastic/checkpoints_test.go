package elastic

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
)

func TestCheckpointsOfManyPartitionsAreReadWithNoRefresh(t *testing.T) {
	f := newFixture(t, notes, config.SearchTable{})
	state := "/" + f.names.state()
	must(t, http.MethodPut, state+"/_settings", `{"index.refresh_interval": -1}`)
	must(t, http.MethodPost, state+"/_refresh", "") // so that one which is already scheduled has nothing left to do
	var written []sink.Checkpoint
	for partition := range 2*checkpointsPerRequest + 1 {
		written = append(written, sink.Checkpoint{
			Partition: partition, Revision: 1, Ledger: checkpoint.New(int64(partition)).JSON(),
		})
	}
	require.NoError(t, f.Apply(t.Context(), &sink.Batch{Checkpoints: written}))

	read, err := f.Checkpoints(t.Context())
	require.NoError(t, err)
	require.Equal(t, written, read)
	require.Empty(t, hitsOf(t, must(t, http.MethodGet, state+"/_search?q=partition:*", "")),
		"a refresh would have shown them")
}

func TestCheckpointsAreFoundPastAGapAndAShardThatIsBrieflyUnavailable(t *testing.T) {
	f := newFixture(t, notes, config.SearchTable{})
	last := sink.Checkpoint{Partition: 199, Revision: 1, Ledger: checkpoint.New(1).JSON()}
	require.NoError(t, f.Apply(t.Context(), &sink.Batch{Checkpoints: []sink.Checkpoint{last}}))
	var asked atomic.Int64
	recovering := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1) > 1 {
			f.server.ServeHTTP(w, r)
			return
		}
		_, _ = fmt.Fprint(w, `{"docs": [{"error": {"type": "no_shard_available_action_exception"}}]}`)
	}))
	defer recovering.Close()
	reader := f.open(recovering.URL)
	reader.partitions = 200

	read, err := reader.Checkpoints(t.Context())
	require.NoError(t, err)
	require.Equal(t, []sink.Checkpoint{last}, read)
}
