package managed_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func TestMergedSweepsRemoveWhatTheSweepsWould(t *testing.T) {
	keys, sources := rapid.SampledFrom([]string{"", "1", "2", "3"}), rapid.SampledFrom([]string{"", "a", "b"})
	partitions := rapid.IntRange(0, 2)
	rapid.Check(t, func(t *rapid.T) {
		sweeps := rapid.SliceOf(rapid.Custom(func(t *rapid.T) sink.Sweep {
			return sink.Sweep{
				Partition: partitions.Draw(t, "partition"), Below: rapid.Int64Range(0, 99).Draw(t, "below"),
				Source: sources.Draw(t, "source"), Keys: rapid.SliceOf(keys).Draw(t, "keys"),
			}
		})).Draw(t, "sweeps")
		partition, source, key := partitions.Draw(t, "partition"), sources.Draw(t, "source"), keys.Draw(t, "key")
		var expected, merged int64
		for _, s := range sweeps {
			if s.Partition == partition && s.Source == source && (len(s.Keys) == 0 || slices.Contains(s.Keys, key)) {
				expected = max(expected, s.Below)
			}
		}
		for _, m := range managed.MergeSweeps(sweeps) {
			if m.Source == source && partition < m.Partitions {
				merged = m.Below[m.Starts[key]+partition]
			}
		}
		require.Equal(t, expected, merged)
	})
}

func TestMergedSweepsTakeRoomByTheBackfillAndNotByTheKey(t *testing.T) {
	const partitions = 16
	var keys []string
	for key := range 1000 {
		keys = append(keys, strconv.Itoa(key))
	}
	var sweeps []sink.Sweep
	for partition := range partitions {
		sweeps = append(sweeps, sink.Sweep{Partition: partition, Below: 5, Keys: keys})
	}
	require.Len(t, managed.MergeSweeps(sweeps)[0].Below, 2*partitions)
}
