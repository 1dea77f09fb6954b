package elastic

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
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

func TestOnlyAPassThatWasDueCountsAsFailed(t *testing.T) {
	f := newFixture(t, notes, config.SearchTable{})
	require.NoError(t, f.editRegistry(t.Context(), func(r *registry) error {
		r.ExpungeAt = time.Now()
		return nil
	}))
	// failures runs the maintenance through a proxy that refuses some requests.
	failures := func(refused string, status int, answer, cause string) float64 {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, refused) {
				w.WriteHeader(status)
				fmt.Fprint(w, answer)
				return
			}
			f.server.ServeHTTP(w, r)
		}))
		defer proxy.Close()
		before := counted(t, expungeFailures.WithLabelValues())
		again, err := f.open(proxy.URL).Maintain(t.Context())
		require.ErrorContains(t, err, cause)
		require.Equal(t, expungeCheck, again)
		return counted(t, expungeFailures.WithLabelValues()) - before
	}
	require.Zero(t, failures("/registry", http.StatusForbidden, "", "403"))
	require.EqualValues(t, 1, failures("/_forcemerge", http.StatusOK,
		`{"_shards": {"failed": 1, "failures": [{"reason": {"type": "i_o_exception", "reason": "No space left"}}]}}`,
		"1 shards of a search index failed: i_o_exception (No space left)"))
}
