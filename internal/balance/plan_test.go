package balance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
)

// fleet simulates processes that follow their plans. Each acts on a roster that may be some steps old.
type fleet struct {
	control.Roster
	shards    int
	random    *rand.Rand
	plans     map[string]plan
	cutOff    map[[2]string]bool
	handovers int
}

func newFleet(shards int, seed uint64) *fleet {
	return &fleet{
		Roster: control.Roster{Members: map[string]control.Member{}}, shards: shards,
		random: rand.New(rand.NewPCG(seed, 0)), plans: map[string]plan{}, cutOff: map[[2]string]bool{},
	}
}

func (f *fleet) join(ids ...string) {
	for _, id := range ids {
		f.Members[id] = control.Member{Shards: map[string]control.ShardState{}}
		for i := range f.shards {
			f.Members[id].Shards[fmt.Sprint("s", i)] = control.Standby
		}
	}
}

// step has a member act on its last plan, and then make the next.
func (f *fleet) step(id string) {
	p, states, readers := f.plans[id], f.Members[id].Shards, Readers(f.Roster)
	for shard, state := range states {
		switch {
		case state == control.Reading && p.release[shard] && p.reader[shard] == id:
			states[shard] = control.Standby
			f.handovers++
		case state.Holds() || state == control.Unable:
		case p.owner[shard] != id:
			states[shard] = control.Standby
		case f.cutOff[[2]string{id, shard}]:
			states[shard] = control.Unable
		case readers[shard] == "":
			states[shard] = control.Reading
		default:
			states[shard] = control.Waiting
		}
	}
	f.plans[id] = newPlan(f.Roster)
}

// settle gives the members' loads in order, and how many handovers it took to get there.
func (f *fleet) settle() (loads []int, handovers int) {
	f.handovers = 0
	ids := lists.Keys(f.Members)
	for range 40 * len(ids) {
		f.step(ids[f.random.IntN(len(ids))])
	}
	byMember := lists.Group(slices.Collect(maps.Values(Readers(f.Roster))), func(id string) string { return id })
	return slices.Sorted(slices.Values(lists.Map(ids, func(id string) int { return len(byMember[id]) }))), f.handovers
}

func TestShardsSpreadEvenlyAndThenStayPut(t *testing.T) {
	for seed := range uint64(8) {
		f := newFleet(36, seed)
		requireSettles := func(most int, wanted ...int) {
			t.Helper()
			loads, handovers := f.settle()
			require.Equal(t, wanted, loads, "seed %d", seed)
			require.LessOrEqual(t, handovers, most, "seed %d", seed)
			_, handovers = f.settle()
			require.Zero(t, handovers, "seed %d", seed)
		}
		f.join("a")
		requireSettles(0, 36)
		f.join("b", "c")
		requireSettles(24, 12, 12, 12)
		f.join("d")
		requireSettles(9, 9, 9, 9, 9)
		delete(f.Members, "a")
		requireSettles(2, 12, 12, 12)
		f.join("e")
		for shard := range f.Members["e"].Shards {
			f.cutOff[[2]string{"e", shard}] = true
		}
		requireSettles(0, 0, 12, 12, 12)
	}
}

func TestAShardThatCannotMoveIsPassedOver(t *testing.T) {
	roster := func(applied string, a, b []control.ShardState) control.Roster {
		member := func(config string, states []control.ShardState) control.Member {
			return control.Member{
				Config: config, Shards: map[string]control.ShardState{"s1": states[0], "s2": states[1]},
			}
		}
		return control.Roster{Applied: applied, Members: map[string]control.Member{
			"a": member("new", a), "b": member("old", b),
		}}
	}
	type states = []control.ShardState
	reads, waits := states{control.Reading, control.Reading}, states{control.Waiting, control.Waiting}
	for name, c := range map[string]struct {
		roster   control.Roster
		released []string
	}{
		"either can move":        {roster("", reads, waits), []string{"s1"}},
		"pinned":                 {roster("", states{control.Pinned, control.Reading}, waits), []string{"s2"}},
		"silent":                 {roster("", states{control.Silent, control.Reading}, waits), []string{"s2"}},
		"receiver is unable":     {roster("", reads, states{control.Unable, control.Waiting}), []string{"s2"}},
		"receiver lacks a shard": {roster("", reads, states{"", control.Waiting}), []string{"s2"}},
		"receiver is not ready":  {roster("", reads, states{control.Standby, control.Standby}), nil},
		"receiver's file is old": {roster("new", reads, waits), nil},
	} {
		require.Equal(t, c.released, lists.Keys(newPlan(c.roster).release), name)
	}
}
