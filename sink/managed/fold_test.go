package managed_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func TestFoldKeepsTheLastWriteOfEachKeyInOrder(t *testing.T) {
	type write struct {
		key    string
		number int
	}
	random := rand.New(rand.NewPCG(1, 0))
	// Keys that are prefixes of each other would be confused if their boundaries were lost.
	keys := []string{"", "a", "aa", "ab", "b", "aab"}
	for size := range 40 {
		writes := make([]write, size)
		for i := range writes {
			writes[i] = write{keys[random.IntN(len(keys))], i}
		}
		want := slices.DeleteFunc(slices.Clone(writes), func(w write) bool {
			return slices.ContainsFunc(writes[w.number+1:], func(later write) bool { return later.key == w.key })
		})
		require.Equal(t, want, managed.Fold(writes, func(dst []byte, w write) []byte { return append(dst, w.key...) }))
	}
}

func TestWriterIsFencedOnlyByARevisionAsHighAsItsNext(t *testing.T) {
	stored := []sink.Checkpoint{{Partition: 0, Revision: 5}, {Partition: 1, Revision: 9}}
	next := []sink.Checkpoint{{Partition: 0, Revision: 6}, {Partition: 2, Revision: 1}}
	require.NoError(t, managed.CheckRevisions(stored, next))
	next = append(next, sink.Checkpoint{Partition: 1, Revision: 9})
	require.ErrorIs(t, managed.CheckRevisions(stored, next), sink.ErrFenced)
}

func TestWriterIsFencedByAStoreThatHasLostItsLastCheckpoint(t *testing.T) {
	next := []sink.Checkpoint{{Revision: 6, Follows: true}}
	require.NoError(t, managed.CheckRevisions([]sink.Checkpoint{{Revision: 5}}, next))
	require.ErrorIs(t, managed.CheckRevisions([]sink.Checkpoint{{Revision: 4}}, next), sink.ErrFenced)
	require.ErrorIs(t, managed.CheckRevisions(nil, next), sink.ErrFenced)
}
