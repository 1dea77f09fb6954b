package elastic

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
)

func TestOldVersionsLeaveTheSegmentsOnSchedule(t *testing.T) {
	f := newFixture(t, notes, config.SearchTable{})
	var rows []*sink.Change
	for i := range 500 { // so many that the server would never merge for two old versions
		rows = append(rows, f.put("1", strconv.Itoa(i), "old"))
	}
	f.write(rows...)
	require.NoError(t, f.Refresh(t.Context()))
	f.write(f.del("1", "0", "old"), f.put("1", "1", "new"))
	require.NoError(t, f.Refresh(t.Context()))
	oldVersions := func() int {
		type stats struct {
			All struct {
				Primaries struct{ Docs struct{ Deleted int } }
			} `json:"_all"`
		}
		return decode[stats](t, must(t, "GET", f.indexPath()+"/_stats/docs", "")).All.Primaries.Docs.Deleted
	}
	require.Positive(t, oldVersions())

	// The server releases old versions every 30 seconds, which pass while other tests run.
	t.Parallel()
	require.Eventually(t, func() bool {
		require.NoError(t, f.editRegistry(t.Context(), func(r *registry) error {
			r.ExpungeAt = time.Now()
			return nil
		}))
		again, err := f.Maintain(t.Context())
		require.NoError(t, err)
		require.Equal(t, expungeCheck, again)
		return oldVersions() == 0
	}, 90*time.Second, time.Second)

	r, _, err := f.readRegistry(t.Context())
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(expungeEvery), r.ExpungeAt, time.Minute)
	require.Len(t, f.search(everything), 499)
}
