//go:build long

package indexes_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestStalledBodiesAreRefusedInBoundedMemory(t *testing.T) {
	r := newRig(t, loginsSchema, twoIndexes)
	r.Set("api.max_memory", "64MiB")
	r.Up()
	api := r.Start("--roles", "api")
	before := api.Memory()

	var uploads sync.WaitGroup
	statuses := make([]int, 200)
	almostAll := `{"keys": [` + strings.Repeat(`"`+strings.Repeat("k", 60_000)+`",`, 69)
	for i := range statuses {
		uploads.Go(func() { statuses[i] = statusOn(upload(t, api, bodyLimit, almostAll)) })
	}
	rig.Until(t, "the memory is taken", func() bool {
		return api.Metric(`shardstream_lookup_seconds_count{index="a",status="429"}`) > 0
	})
	assert.Equal(t, http.StatusOK, api.Request(http.MethodPost, "/v1/indexes/a/lookup", `{"keys": ["x"]}`).Status)
	uploads.Wait()
	assert.Less(t, api.Memory()-before, rig.MemoryBound(300<<20))
	require.Subset(t, []int{0, http.StatusTooManyRequests, http.StatusRequestTimeout}, statuses)
	require.Contains(t, statuses, http.StatusRequestTimeout)
	requireStatus(t, http.StatusOK, "results", api.Request(http.MethodPost, "/v1/indexes/a/lookup", almostAll+`"k"]}`))
}
