package advise

import (
	"math"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

// report adds a group's figures to the advice.
func (a *adviser) report(name string, s scale, now, chosen proposal) {
	before, after := s.imbalance(now.tenants), s.imbalance(chosen.tenants)
	change := func(measure int, overall *Change[float64]) Change[float64] {
		c := Change[float64]{math.Round(100*before[measure]) / 100, math.Round(100*after[measure]) / 100}
		*overall = Change[float64]{max(overall.Before, c.Before), max(overall.After, c.After)}
		return c
	}
	imbalance := Imbalance{change(size, &a.Imbalance.Size), change(writes, &a.Imbalance.Writes)}
	a.Groups = append(a.Groups, Group{Name: name, Imbalance: imbalance, RuleChanges: chosen.rule != nil})
	has, gets := totals(now.tenants), totals(chosen.tenants)
	for _, shard := range s.shards {
		a.Shards = append(a.Shards, Shard{
			Name: shard, Group: name,
			Bytes:  Change[int64]{int64(has[shard][size]), int64(gets[shard][size])},
			Writes: Change[int64]{int64(has[shard][writes]), int64(gets[shard][writes])},
		})
	}
}

// adopt writes a group's proposal into the placement: its rule, and an entry for each tenant that the rule would put
// elsewhere.
func (a *adviser) adopt(name string, shards []string, p proposal) (err error) {
	var rule *placement.Placement
	if p.rule != nil {
		if rule, err = placement.New(*p.rule, shards); err != nil {
			return err
		}
		a.setRule(name, shards, *p.rule)
	}
	for _, tenant := range p.tenants {
		otherwise := tenant.from
		if rule != nil && a.followsRule(name, tenant) {
			otherwise, _ = rule.Owner(tenant.name)
		}
		if tenant.to != otherwise {
			a.spec.Directory[tenant.name] = tenant.to
		}
		if tenant.to == tenant.from {
			continue
		}
		a.MovedBytes += int64(tenant.load[size])
		if tenant.to != otherwise {
			a.Moves = append(a.Moves,
				Move{tenant.name, tenant.from, tenant.to, int64(tenant.load[size]), int64(tenant.load[writes])})
		}
	}
	return nil
}

// setRule keeps all of a group's shards in it, as dedicated ones if the rule does without them.
func (a *adviser) setRule(name string, shards []string, rule placement.Spec) {
	a.NeedsFile = true
	if name == "" {
		a.spec.Ring, a.spec.Modulo, a.spec.Ranges = rule.Ring, rule.Modulo, rule.Ranges
		return
	}
	all := lists.Union(shards, a.spec.Groups[name].Dedicated)
	unruled := lists.Filter(all, func(shard string) bool {
		return isOver(rule, lists.Filter(all, func(other string) bool { return other != shard }))
	})
	a.spec.Groups[name] = placement.Group{Ring: rule.Ring, Modulo: rule.Modulo, Ranges: rule.Ranges, Dedicated: unruled}
}
