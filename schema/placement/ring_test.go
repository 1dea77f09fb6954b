package placement

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const sampleKeys = 4000

func distinctShards(t *rapid.T, n int) []string {
	return rapid.SliceOfNDistinct(rapid.StringMatching(`[a-z][a-z0-9]{0,7}`), n, n, rapid.ID).Draw(t, "shards")
}

func mustRing(t require.TestingT, spec RingSpec, shards []string) *Ring {
	ring, err := NewRing(spec, shards)
	require.NoError(t, err)
	return ring
}

func TestRingVectors(t *testing.T) {
	data, err := os.ReadFile("testdata/ring-vectors.tsv")
	require.NoError(t, err)
	rows := strings.Split(strings.TrimSpace(string(data)), "\n")[1:]
	require.NotEmpty(t, rows)
	for _, row := range rows {
		cells := strings.Split(row, "\t")
		bits, _ := strconv.Atoi(cells[0])
		vnodes, _ := strconv.Atoi(cells[1])
		p, err := New(Spec{Ring: &RingSpec{Bits: bits, VNodes: vnodes}}, strings.Split(cells[2], ","))
		require.NoError(t, err)
		owner, _ := p.Owner(cells[3])
		require.Equal(t, cells[4], owner, row)
	}
}

func TestRingDefaults(t *testing.T) {
	shards := []string{"a", "b"}
	require.Equal(t, mustRing(t, RingSpec{Bits: 64, VNodes: 256}, shards), mustRing(t, RingSpec{}, shards))
	require.Len(t, mustRing(t, RingSpec{Bits: 32}, shards).points, 300)
}

func TestKeyOnAPointBelongsToItAndPastTheLastWraps(t *testing.T) {
	ring := mustRing(t, RingSpec{VNodes: 1}, []string{"a", "b", "c"})
	for _, member := range ring.members {
		require.Equal(t, member, ring.Owner([]byte(member+":0")))
	}
	key := []byte("k")
	for ring.hash(key) <= ring.points[2] {
		key = append(key, 'k')
	}
	require.Equal(t, ring.members[ring.owners[0]], ring.Owner(key))
}

func TestCollidingPointsGoToTheFirstName(t *testing.T) {
	ring := mustRing(t, RingSpec{Bits: 32, VNodes: maxVNodes}, []string{"d", "c", "b", "a"})
	collisions := 0
	for i := 1; i < len(ring.points); i++ {
		if ring.points[i] == ring.points[i-1] && ring.owners[i] != ring.owners[i-1] {
			collisions++
			require.Less(t, ring.members[ring.owners[i-1]], ring.members[ring.owners[i]])
		}
	}
	require.Positive(t, collisions)
}

// The tolerances below are over five standard deviations, so that no seed fails by chance.

func TestFifthShardTakesAFifthAndNothingElseMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shards := distinctShards(t, 5)
		spec := RingSpec{Bits: rapid.SampledFrom([]int{32, 64}).Draw(t, "bits")}
		before, after := mustRing(t, spec, shards[:4]), mustRing(t, spec, rapid.Permutation(shards).Draw(t, "order"))
		moved := 0
		for i := range sampleKeys {
			if key := []byte(strconv.Itoa(i)); before.Owner(key) != after.Owner(key) {
				moved++
				require.Equal(t, shards[4], after.Owner(key))
			}
		}
		require.InDelta(t, 0.2, float64(moved)/sampleKeys, 0.095)
	})
}

func TestShareFollowsWeight(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shards, weight := distinctShards(t, 3), rapid.IntRange(1, 6).Draw(t, "weight")
		ring := mustRing(t, RingSpec{Weights: map[string]int{shards[0]: weight}}, shards)
		owned := 0
		for i := range sampleKeys {
			if ring.Owner([]byte(strconv.Itoa(i))) == shards[0] {
				owned++
			}
		}
		require.InDelta(t, float64(weight)/float64(weight+2), float64(owned)/sampleKeys, 0.11)
	})
}
