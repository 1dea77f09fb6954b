package advise

import (
	"maps"
	"math"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

const (
	// A group is left alone while no shard is above tolerated times the mean, or below neglected times.
	tolerated, neglected = 1.1, 0.5
	// worthwhile is the least share by which a proposal has to lower an imbalance.
	worthwhile = 0.02
	// leastWrites is how many writes a group needs for each shard, for their spread to be more than chance.
	leastWrites = 100
	// A tenant of largeTenant times a shard's mean stays where it is when the rule changes. It could land anywhere.
	largeTenant = 0.05
)

// adviser fills in an Advice.
type adviser struct {
	Options
	*Advice
	// spec starts as the recorded placement, and gains the advice. current is the former, compiled.
	spec    placement.Spec
	current *placement.Placement
	// members are the shards that give and take keys.
	members []string
	// tenants is by shard, and then by key. leastTrusted is the size below which a shard's sample says little of one.
	tenants      map[string]map[string]load
	leastTrusted map[string]float64
}

func newAdviser(routing placement.Routing, shards []string, o Options) (a *adviser, err error) {
	a = &adviser{
		Options: o, Advice: &Advice{Groups: []Group{}, Shards: []Shard{}, Moves: []Move{}, Notes: []string{}},
		spec: *routing.Spec, tenants: map[string]map[string]load{}, leastTrusted: map[string]float64{},
		members: lists.Filter(shards, func(shard string) bool { return !slices.Contains(o.Without, shard) }),
	}
	a.spec.Groups, a.spec.Directory = maps.Clone(a.spec.Groups), map[string]string{}
	maps.Copy(a.spec.Directory, routing.Spec.Directory)
	// In a file, a ring that lists no members would take in every shard that has been added since.
	if ring := a.spec.Ring; ring != nil && len(ring.Shards) == 0 {
		a.spec.Ring = new(*ring)
		a.spec.Ring.Shards = routing.Shards
	}
	for _, shard := range lists.Keys(o.Join) {
		group, known := a.spec.Groups[o.Join[shard]]
		if !known {
			return nil, blame.Usagef("--join: the placement has no group %q", o.Join[shard])
		}
		group.Dedicated = lists.Union(group.Dedicated, []string{shard})
		a.spec.Groups[o.Join[shard]], a.NeedsFile = group, true
	}
	if a.current, err = placement.New(a.spec, lists.Union(shards, routing.Shards)); err != nil {
		return nil, blame.Usagef("--join: %v", err)
	}
	for _, shard := range slices.Clone(a.members) {
		if len(a.spec.Groups) > 0 && a.current.GroupOf(shard) == "" {
			a.leaveOut(shard, "it is in no group: say which it is for, with --join "+shard+"=GROUP")
		}
	}
	return a, nil
}

func (a *adviser) leaveOut(shard, reason string) {
	a.members = lists.Filter(a.members, func(member string) bool { return member != shard })
	a.note("Shard %s is left out, since %s.", shard, reason)
}

func (a *adviser) add(shard, key string, more load) {
	if a.tenants[shard] == nil {
		a.tenants[shard] = map[string]load{}
	}
	a.tenants[shard][key] = a.tenants[shard][key].plus(more)
}

func (a *adviser) propose() (*Advice, error) {
	groups := lists.Group(a.members, a.current.GroupOf)
	a.Imbalance = Imbalance{Change[float64]{1, 1}, Change[float64]{1, 1}}
	for _, name := range lists.Keys(groups) {
		if err := a.proposeFor(name, groups[name]); err != nil {
			return nil, err
		}
	}
	if a.NeedsFile || len(a.Moves) > 0 {
		a.Placement = &a.spec
	}
	return a.Advice, nil
}

// proposal is one way to place a group's tenants. rule is nil if that stays as it is.
type proposal struct {
	tenants []piece
	rule    *placement.Spec
}

func (a *adviser) proposeFor(group string, shards []string) error {
	now := proposal{tenants: a.tenantsOn(shards)}
	shown, s := a.scalesFor(shards, now.tenants)
	chosen := now
	if s.isUneven(now.tenants) {
		var err error
		if chosen, err = a.choose(group, s, now); err != nil {
			return err
		}
		a.explainRest(s, chosen)
	}
	a.report(group, shown, now, chosen)
	return a.adopt(group, shards, chosen)
}

func (a *adviser) tenantsOn(shards []string) (tenants []piece) {
	for _, shard := range shards {
		for _, key := range lists.Keys(a.tenants[shard]) {
			tenants = append(tenants, piece{name: key, load: a.tenants[shard][key], from: shard, to: shard})
		}
	}
	return tenants
}

// scalesFor returns the scale of both measures, and that of those which are to be balanced.
func (a *adviser) scalesFor(shards []string, tenants []piece) (both, balanced scale) {
	both.shards = shards
	for _, tenant := range tenants {
		both.mean = both.mean.plus(tenant.load)
	}
	both.mean = load{both.mean[size] / float64(len(shards)), both.mean[writes] / float64(len(shards))}
	balanced = both
	if a.By == ByWrites {
		balanced.mean[size] = 0
	}
	if a.By == BySize {
		balanced.mean[writes] = 0
	} else if both.mean[writes] < leastWrites {
		balanced.mean[writes] = 0
		a.note("Writes to %v are too few to balance by. A longer --window counts more.", shards)
	}
	return both, balanced
}

func (s scale) isUneven(tenants []piece) bool {
	loads := totals(tenants)
	return s.mean != load{} && slices.ContainsFunc(s.shards, func(shard string) bool {
		return s.fullness(loads[shard]) > tolerated || s.fullness(loads[shard]) < neglected
	})
}

func worst(imbalance load) float64 { return max(imbalance[size], imbalance[writes]) }

// improves tells whether a proposal is worthwhile in a measure, and no worse in its worst.
func (s scale) improves(p, over proposal) bool {
	after, before := s.imbalance(p.tenants), s.imbalance(over.tenants)
	return worst(after) <= worst(before) &&
		(after[size] < before[size]*(1-worthwhile) || after[writes] < before[writes]*(1-worthwhile))
}

// choose prefers single keys to a new rule, since they can be moved one at a time, and nothing else moves.
func (a *adviser) choose(group string, s scale, now proposal) (proposal, error) {
	chosen, rule, limit := now, a.spec, a.MaxKeys
	if group != "" {
		rule = a.spec.Groups[group].Rule()
	}
	if !rule.HasRule() {
		limit = math.MaxInt // the directory has every key anyway
	}
	if byKeys := a.moveKeys(s, now, limit); s.improves(byKeys, now) {
		chosen = byKeys
	}
	if !rule.HasRule() || !s.isUneven(chosen.tenants) {
		return chosen, nil
	}
	r := reshaping{scale: s}
	for _, tenant := range now.tenants {
		if a.followsRule(group, tenant) && s.fullness(tenant.load) < largeTenant {
			r.ruled = append(r.ruled, tenant)
		} else {
			r.fixed = append(r.fixed, tenant)
		}
	}
	weighs := func(tenant piece) bool { return s.weight(tenant.load) > 0 }
	if !slices.ContainsFunc(r.ruled, weighs) || !isOver(rule, s.shards) {
		return chosen, nil
	}
	return a.chooseRule(r, rule, chosen)
}

// chooseRule returns a proposal with a new rule, if that improves on the chosen one.
func (a *adviser) chooseRule(r reshaping, old placement.Spec, chosen proposal) (proposal, error) {
	rule, err := r.reshape(old)
	if err != nil {
		return chosen, err
	}
	placed, err := r.place(rule, r.shards)
	byRule := proposal{slices.Concat(placed, r.fixed), &rule}
	if r.isUneven(byRule.tenants) {
		byRule = a.moveKeys(r.scale, byRule, a.MaxKeys)
	}
	if r.improves(byRule, chosen) {
		return byRule, err
	}
	return chosen, err
}

// isOver tells whether a rule names only these shards. With any other, a change would move keys that were not weighed.
func isOver(rule placement.Spec, shards []string) bool {
	rule.Directory = nil
	_, err := placement.New(rule, shards)
	return err == nil
}

func (a *adviser) followsRule(group string, tenant piece) bool {
	entry, listed := a.spec.Directory[tenant.name]
	return a.isPlaced(tenant) && (!listed || entry == group)
}

// isPlaced is false for rows that are not where the placement puts their key, which no move takes along.
func (a *adviser) isPlaced(tenant piece) bool {
	owner, _ := a.current.Owner(tenant.name)
	return owner == tenant.from
}

func (a *adviser) moveKeys(s scale, p proposal, limit int) proposal {
	tenants := slices.Clone(p.tenants)
	for i, tenant := range tenants {
		guessed := tenant.load[size] < a.leastTrusted[tenant.from] && s.shares(tenant.load)[writes] == 0
		tenants[i].fixed = guessed || !a.isPlaced(tenant)
	}
	s.spread(tenants, limit)
	return proposal{tenants, p.rule}
}

// explainRest says why the shards stay uneven, if they do.
func (a *adviser) explainRest(s scale, p proposal) {
	if !s.isUneven(p.tenants) {
		return
	}
	largest := slices.MaxFunc(p.tenants, s.compare)
	if fullness := s.fullness(largest.load); fullness > 1 {
		a.note("Tenant %q alone is %.2f times a shard's mean, and a move cannot split it.", largest.name, fullness)
	} else {
		a.note("The shards %v stay uneven. Their tenants are too large to share out better, "+
			"or too small and many for --sample and --max-keys.", s.shards)
	}
}
