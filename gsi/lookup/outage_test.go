package lookup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
)

func TestClaimsCoverOnlyChangesThatTheStoreWouldHaveClaimsFor(t *testing.T) {
	now := time.Now()
	heard, freshSince := now.Add(-time.Minute), now.Add(-time.Second)
	before := heard.Add(-time.Second)
	whole := checkpoint.Coverage{HasAllRows: true}
	for name, c := range map[string]struct {
		up, down checkpoint.Coverage
		unbroken time.Time
		covered  bool
	}{
		"a shard is down":              {whole, whole, before, true},
		"the store has restarted":      {whole, whole, heard.Add(time.Second), false},
		"a partition's rows arrive":    {checkpoint.Coverage{HasAllRows: true, Arriving: true}, whole, before, false},
		"they were arriving, and stop": {whole, checkpoint.Coverage{HasAllRows: true, Arriving: true}, before, false},
		"the index is paused":          {whole, checkpoint.Coverage{Paused: "why"}, before, false},
	} {
		t.Run(name, func(t *testing.T) {
			ix := &indexState{
				sources: []sourceState{
					{name: "up", time: now, Coverage: c.up}, {name: "down", time: heard, Coverage: c.down},
				},
				checkpoints: checkpoint.Set{0: {
					Partitions: 1, Sources: map[string]*checkpoint.Source{"up": {Time: now}, "down": {Time: heard}},
				}},
			}
			require.Equal(t, c.covered, ix.lacksOnlyChangesAfter(c.unbroken, freshSince))
		})
	}
}
