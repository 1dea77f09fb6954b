package managed

import (
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
)

// MergedSweep is all of a batch's sweeps for one Source, as a table of bounds that a store applies in one pass.
// A pass for each sweep would make loading many tenants quadratic in their number.
//
// Below is made of runs of Partitions bounds each. A stored row is swept if its partition is below Partitions,
// and its version below Below[Starts[its key] + its partition].
type MergedSweep struct {
	Source     string
	Partitions int
	// Starts gives each key's run. Keys that the same sweeps name share one, and all others have the run at 0.
	Starts map[string]int
	Below  []int64
}

// ByRegions groups the sweeps that have the same Regions.
func ByRegions(sweeps []sink.Sweep) (groups [][]sink.Sweep) {
	for _, s := range sweeps {
		i := slices.IndexFunc(groups, func(group []sink.Sweep) bool { return group[0].Regions.Equal(s.Regions) })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], s)
	}
	return groups
}

// MergeSweeps gives one MergedSweep for each value of Source, in its order. It ignores Regions.
func MergeSweeps(sweeps []sink.Sweep) []MergedSweep {
	bySource := lists.Group(sweeps, func(s sink.Sweep) string { return s.Source })
	return lists.Map(lists.Keys(bySource), func(source string) MergedSweep {
		return mergeSource(source, bySource[source])
	})
}

func mergeSource(source string, sweeps []sink.Sweep) MergedSweep {
	m := MergedSweep{Source: source, Starts: map[string]int{}}
	for _, s := range sweeps {
		m.Partitions = max(m.Partitions, s.Partition+1)
	}
	m.Below = make([]int64, m.Partitions)
	for _, s := range sweeps {
		if len(s.Keys) == 0 {
			m.Below[s.Partition] = max(m.Below[s.Partition], s.Below)
		}
	}
	// sharers counts the keys of each run. A sweep that names only some of them gives those a run of their own.
	sharers := map[int]int{}
	for _, s := range sweeps {
		byStart := lists.Group(lists.Union(s.Keys), func(key string) int {
			return m.Starts[key]
		})
		for start, keys := range byStart {
			if sharers[start] != len(keys) {
				sharers[start] = max(0, sharers[start]-len(keys))
				start = m.split(start, keys)
				sharers[start] = len(keys)
			}
			m.Below[start+s.Partition] = max(m.Below[start+s.Partition], s.Below)
		}
	}
	return m
}

// split gives some keys a copy of the bounds that they share with others, and tells where that starts.
func (m *MergedSweep) split(shared int, keys []string) (start int) {
	start = len(m.Below)
	m.Below = append(m.Below, m.Below[shared:shared+m.Partitions]...)
	for _, key := range keys {
		m.Starts[key] = start
	}
	return start
}
