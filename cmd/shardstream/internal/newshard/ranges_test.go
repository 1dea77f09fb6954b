package newshard

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// addShard plans a split, and applies it as Postgres would.
func addShard(copies map[string]sequence, name string) error {
	model := copies["a"]
	planned, err := planSplit(model, copies)
	if err != nil {
		return err
	}
	for _, l := range planned.limits {
		l.Min, l.Max = l.bounds()
		copies[l.shard] = l.sequence
	}
	model.Start, model.At = planned.First, planned.First
	model.Min, model.Max = min(planned.First, planned.Last), max(planned.First, planned.Last)
	copies[name] = model
	return nil
}

func TestRangesStayApartAsShardsAreAddedUsedAndRemoved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		highest := rapid.SampledFrom([]int64{math.MaxInt16, math.MaxInt32, math.MaxInt64}).Draw(t, "highest")
		step := rapid.SampledFrom([]int64{1, 2, 50, -1, -7}).Draw(t, "step")
		first := counter{Start: 1, At: 1, Step: step, Min: 1, Max: highest}
		if step < 0 {
			first = counter{Start: -1, At: -1, Step: step, Min: -highest - 1, Max: -1}
		}
		plain := rapid.Bool().Draw(t, "plain")
		copies := map[string]sequence{"a": {counter: first, Owned: true, Fits: highest, Plain: plain}}
		var removed []sequence
		for _, name := range []string{"b", "c", "d", "e", "f", "g"} {
			used := copies["a"]
			left := max(distance(used.At, used.Max), 1)
			if step < 0 {
				left = max(distance(used.Min, used.At), 1)
			}
			used.At += step * rapid.Int64Range(0, int64(left/100)).Draw(t, "used")
			copies["a"] = used
			if addShard(copies, name) != nil {
				require.EqualValues(t, math.MaxInt16, highest, "only a smallint runs out")
				return
			}
			added := copies[name]
			for _, other := range removed {
				require.False(t, other.reaches(added.Min, added.Max))
			}
			for shard, other := range copies {
				require.Equal(t, shard == name, other.reaches(added.Min, added.Max))
				require.True(t, other.Min <= other.At && other.At <= other.Max)
			}
			if rapid.Bool().Draw(t, "remove") {
				removed = append(removed, added)
				delete(copies, name)
			}
		}
	})
}

func TestShardsThatWereSplitByHandMakeRoom(t *testing.T) {
	const top = math.MaxInt32
	unbounded := func(start, at, step int64) sequence {
		return sequence{counter: counter{start, step, 1, top, at}, Owned: true, Fits: top, Plain: true}
	}
	for name, c := range map[string]struct {
		a, b        sequence
		first, last int64
		limited     []string
	}{
		"taking turns":       {unbounded(1, 901, 2), unbounded(2, 1000, 2), 1073742324, top, []string{"a", "b"}},
		"a high start":       {unbounded(1, 1000, 1), unbounded(2e9, 2e9, 1), 1000000500, 2e9 - 1, []string{"a"}},
		"a restart, no more": {unbounded(1, 1000, 1), unbounded(1, 2e9, 1), 2073741824, top, []string{"a", "b"}},
	} {
		planned, err := planSplit(c.a, map[string]sequence{"a": c.a, "b": c.b})
		require.NoError(t, err)
		require.Equal(t, Range{First: c.first, Last: c.last, Limited: c.limited}, planned.Range, name)
	}
	_, err := planSplit(unbounded(1, 1, 1),
		map[string]sequence{"a": unbounded(1, 1, 1), "b": unbounded(top, top, -1)})
	require.ErrorContains(t, err, "counts the other way on b")
}
