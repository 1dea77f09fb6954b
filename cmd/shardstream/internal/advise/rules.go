package advise

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

const (
	// steps is how finely a rule is cut: into about so many parts for each shard.
	steps = 16
	// maxWeight is the most that a ring takes.
	maxWeight = 1000
	// ringRounds is how often a ring's weights are corrected for the luck of its points, unless it is within ringEven.
	ringRounds, ringEven = 6, 1.05
)

// reshaping looks for a ring, modulo or ranges that spread a group's tenants more evenly.
type reshaping struct {
	scale
	// ruled are the tenants that follow the rule, and fixed the others.
	ruled, fixed []piece
}

func (r reshaping) reshape(rule placement.Spec) (placement.Spec, error) {
	switch {
	case rule.Ring != nil:
		return r.reweigh(*rule.Ring)
	case rule.Modulo != nil:
		return r.dealRemainders(rule.Modulo.Shards)
	default:
		return r.dealSpans(*rule.Ranges)
	}
}

// place returns the ruled tenants as a rule over these shards would place them.
func (r reshaping) place(rule placement.Spec, shards []string) ([]piece, error) {
	compiled, err := placement.New(rule, shards)
	return lists.Map(r.ruled, func(tenant piece) piece {
		tenant.to, _ = compiled.Owner(tenant.name)
		return tenant
	}), err
}

// deal spreads the parts of a rule. Each of owners points to one part's shard in the rule, and is changed in place.
func (r reshaping) deal(rule placement.Spec, owners []*string) error {
	// With a name of its own in place of each part's shard, the rule says which part a tenant is in.
	parts := make([]piece, len(owners))
	for i, owner := range owners {
		parts[i] = piece{name: strconv.Itoa(i), from: *owner, to: *owner}
		*owner = parts[i].name
	}
	placed, err := r.place(rule, lists.Map(parts, func(part piece) string { return part.name }))
	loads := totals(placed)
	for i := range parts {
		parts[i].load = loads[parts[i].name]
	}
	for shard, total := range totals(r.fixed) {
		parts = append(parts, piece{load: total, to: shard, fixed: true})
	}
	r.spread(parts, len(parts))
	for _, part := range parts {
		if i, err := strconv.Atoi(part.name); err == nil {
			*owners[i] = part.to
		}
	}
	return err
}

// dealRemainders repeats the modulo's list, which moves no key, and then gives some of its entries to other shards.
func (r reshaping) dealRemainders(shards []string) (placement.Spec, error) {
	shards = slices.Repeat(shards, max(1, steps*len(r.shards)/len(shards)))
	owners := make([]*string, len(shards))
	for i := range shards {
		owners[i] = &shards[i]
	}
	rule := placement.Spec{Modulo: &placement.Modulo{Shards: shards}}
	return rule, r.deal(rule, owners)
}

// dealSpans cuts the ranges into spans of about equal weight, and gives some of them to other shards.
func (r reshaping) dealSpans(ranges placement.Ranges) (placement.Spec, error) {
	tenants := slices.SortedFunc(slices.Values(r.ruled), func(a, b piece) int {
		return ranges.Type.Compare(a.name, b.name)
	})
	cuts, most, weight := slices.Clone(ranges.Spans[1:]), r.weight(r.mean)/steps, 0.0
	for _, tenant := range tenants {
		if weight >= most {
			cuts, weight = append(cuts, placement.Span{From: tenant.name, Shard: tenant.from}), 0
		}
		weight += r.weight(tenant.load)
	}
	slices.SortFunc(cuts, func(a, b placement.Span) int { return ranges.Type.Compare(a.From, b.From) })
	ranges.Spans = slices.Concat(ranges.Spans[:1], slices.Compact(cuts))
	owners := make([]*string, len(ranges.Spans))
	for i := range ranges.Spans {
		owners[i] = &ranges.Spans[i].Shard
	}
	rule := placement.Spec{Ranges: &ranges}
	err := r.deal(rule, owners)
	ranges.Spans = slices.CompactFunc(ranges.Spans, func(a, b placement.Span) bool { return a.Shard == b.Shard })
	return rule, err
}

// reweigh gives each shard a weight for the room that it has. A member's points are numbered from 0, so the ring keeps
// most of them, and most keys stay.
func (r reshaping) reweigh(ring placement.RingSpec) (best placement.Spec, err error) {
	ring = ring.WithDefaults(nil)
	points := 0
	for _, member := range ring.Shards {
		points += ring.VNodes * max(1, ring.Weights[member])
	}
	points /= len(ring.Shards)
	room := r.room()
	ring.Shards, ring.VNodes = lists.Keys(room), max(1, points/(2*steps))
	wanted, least := maps.Clone(room), math.Inf(1)
	for round := 0; round < ringRounds && least > ringEven; round++ {
		rule := placement.Spec{Ring: withWeights(ring, wanted, points)}
		placed, err := r.place(rule, ring.Shards)
		if err != nil {
			return best, err
		}
		if imbalance := r.imbalance(slices.Concat(placed, r.fixed)); worst(imbalance) < least {
			best, least = rule, worst(imbalance)
		}
		for shard, total := range totals(placed) {
			wanted[shard] *= math.Sqrt(room[shard] / max(r.weight(total), room[shard]/4))
		}
	}
	return best, nil
}

// room shares the ruled tenants' weight out among the shards, up to one level. It omits those that are full without.
func (r reshaping) room() map[string]float64 {
	fixed, open := totals(r.fixed), r.shards
	var ruled float64
	for _, tenant := range r.ruled {
		ruled += r.weight(tenant.load)
	}
	for {
		level, room := ruled/float64(len(open)), map[string]float64{}
		for _, shard := range open {
			level += r.weight(fixed[shard]) / float64(len(open))
		}
		for _, shard := range open {
			if left := level - r.weight(fixed[shard]); left > 0 {
				room[shard] = left
			}
		}
		if len(room) == len(open) {
			return room
		}
		open = lists.Keys(room)
	}
}

// withWeights gives the members weights in the wanted proportions, with the given number of points on average.
func withWeights(ring placement.RingSpec, wanted map[string]float64, points int) *placement.RingSpec {
	var sum float64
	for _, shard := range ring.Shards {
		sum += wanted[shard]
	}
	ring.Weights = map[string]int{}
	for _, shard := range ring.Shards {
		weight := wanted[shard] / sum * float64(len(wanted)*points) / float64(ring.VNodes)
		ring.Weights[shard] = min(maxWeight, max(1, int(math.Round(weight))))
	}
	if alike := slices.Compact(slices.Sorted(maps.Values(ring.Weights))); len(alike) == 1 {
		ring.VNodes, ring.Weights = points, nil
	}
	return &ring
}
