// Package balance spreads the shards evenly over the capture processes.
//
// It only decides who should try to read a shard. The shard's own lock and slot decide who does. So a wrong or missing
// plan costs evenness, and never a change: a process that cannot see the roster tries every shard.
//
// Each process says in the control database what it does with each shard, and works out the same plan from what all
// have said (plan.go). A Balancer (balancer.go) does both for one process, and tells each shard's reader through its
// Seat (seat.go). A shard changes hands in three steps, so that none is given to a process which cannot reach it:
//
//  1. The plan names a receiver, which begins to poll the shard's lock, and says that it is waiting.
//  2. The reader sees that, publishes and acknowledges what it has read, and lets go of the lock.
//  3. The receiver takes the lock, and goes on from the slot.
package balance

import (
	"cmp"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
)

// handoversAtOnce bounds the shards that are on their way to one process. Starting hundreds of sessions together would
// leave each shard unread until nearly all had started.
const handoversAtOnce = 8

// plan names members by their ids.
type plan struct {
	// reader has the member that holds each shard, if any does.
	reader map[string]string
	// owner has the member that should. A shard that no member is able to read has none.
	owner map[string]string
	// release is set for the shards that their readers should let go of now.
	release map[string]bool
	// leader is the first member that reads a shard, and so is known to reach one.
	leader string
}

type planner struct {
	plan
	control.Roster
	ids []string
	// owned lists the shards of each member, in step with owner.
	owned map[string][]string
	// anyApplied is set if some member has the configuration that setup applied.
	anyApplied bool
}

// newPlan depends on the roster alone. It leaves each shard with its reader unless another member has at least two
// fewer. So each handover makes the spread more even, and they come to an end.
func newPlan(roster control.Roster) plan {
	p := planner{
		plan:   plan{reader: Readers(roster), owner: map[string]string{}, release: map[string]bool{}},
		Roster: roster, ids: lists.Keys(roster.Members), owned: map[string][]string{},
	}
	var all []string
	for _, member := range roster.Members {
		all = lists.Union(all, lists.Keys(member.Shards))
		p.anyApplied = p.anyApplied || member.Config == roster.Applied
	}
	held := map[string]int{}
	for _, shard := range lists.Keys(p.reader) {
		p.give(shard, p.reader[shard])
		held[p.reader[shard]]++
	}
	if len(held) > 0 {
		p.leader = lists.Keys(held)[0]
	}
	for _, shard := range all {
		if p.reader[shard] == "" {
			p.giveUnread(shard)
		}
	}
	p.schedule(p.level(), held)
	return p.plan
}

// Readers gives the id of the member that holds each shard. Of two that say so, it believes one that is not silent.
func Readers(roster control.Roster) map[string]string {
	readers := map[string]string{}
	for _, id := range lists.Keys(roster.Members) {
		for shard, state := range roster.Members[id].Shards {
			if state.Holds() && (readers[shard] == "" || state != control.Silent) {
				readers[shard] = id
			}
		}
	}
	return readers
}

func (p *planner) state(id, shard string) control.ShardState { return p.Members[id].Shards[shard] }

// canTake passes over a member with an outdated file, which would take up no new table.
func (p *planner) canTake(id, shard string) bool {
	state := p.state(id, shard)
	return (state == control.Standby || state == control.Waiting) &&
		(!p.anyApplied || p.Members[id].Config == p.Applied)
}

func (p *planner) give(shard, id string) {
	if from := p.owner[shard]; from != "" {
		p.owned[from] = slices.DeleteFunc(p.owned[from], func(other string) bool { return other == shard })
	}
	p.owner[shard], p.owned[id] = id, append(p.owned[id], shard)
}

func (p *planner) byLoad(a, b string) int {
	return cmp.Or(len(p.owned[a])-len(p.owned[b]), cmp.Compare(a, b))
}

// giveUnread prefers the members that are waiting for the shard, since it may just have been released for one.
func (p *planner) giveUnread(shard string) {
	able := lists.Filter(p.ids, func(id string) bool { return p.canTake(id, shard) })
	waiting := lists.Filter(able, func(id string) bool { return p.state(id, shard) == control.Waiting })
	if len(waiting) > 0 {
		able = waiting
	}
	if len(able) > 0 {
		p.give(shard, slices.MinFunc(able, p.byLoad))
	}
}

// level moves shards from the most to the least loaded members for as long as it can, and lists them.
func (p *planner) level() (moved []string) {
	for {
		shard, to := p.nextMove()
		if shard == "" {
			return moved
		}
		p.give(shard, to)
		moved = lists.AppendNew(moved, shard)
	}
}

func (p *planner) nextMove() (shard, to string) {
	ranked := slices.SortedFunc(slices.Values(p.ids), p.byLoad)
	for _, to := range ranked {
		for _, from := range slices.Backward(ranked) {
			if len(p.owned[from])-len(p.owned[to]) < 2 {
				break
			}
			if shard := p.cheapest(from, to); shard != "" {
				return shard, to
			}
		}
	}
	return "", ""
}

// cheapest picks a shard to move: one that the member does not read yet, or else one whose handover has begun.
func (p *planner) cheapest(from, to string) (best string) {
	begun := false
	for _, shard := range p.owned[from] {
		switch {
		case !p.canTake(to, shard):
		case p.reader[shard] != from:
			return shard
		case p.state(from, shard) != control.Reading:
		case best == "" || !begun && p.state(to, shard) == control.Waiting:
			best, begun = shard, p.state(to, shard) == control.Waiting
		}
	}
	return best
}

// schedule puts off the handovers beyond handoversAtOnce, and releases the shards whose receivers are ready. That goes
// by the shards that members really hold: the plan also counts on moves that may never happen.
func (p *planner) schedule(moved []string, held map[string]int) {
	incoming := map[string]int{}
	for _, shard := range moved {
		from, to := p.reader[shard], p.owner[shard]
		if from == "" {
			continue
		}
		incoming[to]++
		switch {
		case incoming[to] > handoversAtOnce:
			p.owner[shard] = from
		case p.state(to, shard) == control.Waiting && held[from]-held[to] >= 2:
			p.release[shard] = true
			held[from]--
			held[to]++
		}
	}
}
