package placement

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var groupName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,23}$`)

// Group is a set of shards that its keys stay within, such as a region. It has one of Ring, Modulo and Ranges.
type Group struct {
	Ring   *RingSpec `json:"ring,omitempty" yaml:"ring,omitempty"`
	Modulo *Modulo   `json:"modulo,omitempty" yaml:"modulo,omitempty"`
	Ranges *Ranges   `json:"ranges,omitempty" yaml:"ranges,omitempty"`
	// Dedicated are more shards of the group, which get only the keys for which the directory names them.
	Dedicated []string `json:"dedicated,omitempty" yaml:"dedicated,omitempty"`
}

// Rule is the group's ring, modulo or ranges, as a placement of its own.
func (g Group) Rule() Spec { return Spec{Ring: g.Ring, Modulo: g.Modulo, Ranges: g.Ranges} }

// Flatten returns a Spec without groups that puts every key where s does. That is the default group's rule, with a
// directory that names only shards, since every key of another group is in the directory. An error is a *SpecError.
func (s Spec) Flatten(shards []string) (Spec, error) {
	flat, _, err := s.flatten(shards)
	return flat, err
}

// flatten also returns the group of each shard that is in one.
func (s Spec) flatten(shards []string) (flat Spec, groups map[string]string, err error) {
	switch {
	case len(s.Groups) == 0 && s.DefaultGroup != "":
		return s, nil, path{"default_group"}.errorf("needs groups; list them like {eu: {ring: {shards: [s1, s2]}}}")
	case len(s.Groups) == 0:
		return s, nil, nil
	case s.HasRule():
		return s, nil, path{"groups"}.errorf("cannot be combined with ring, modulo or ranges; put that in a group")
	}
	names, rules, groups := slices.Sorted(maps.Keys(s.Groups)), map[string]*Placement{}, map[string]string{}
	for _, name := range names {
		if rules[name], err = s.Groups[name].compile(name, shards, groups); err != nil {
			return s, nil, err
		}
	}
	if rules[s.DefaultGroup] == nil {
		return s, nil, path{"default_group"}.errorf(
			"must name the group of the keys that are not in the directory; use one of %s", strings.Join(names, ", "))
	}
	flat = s.Groups[s.DefaultGroup].Rule()
	flat.Directory = make(map[string]string, len(s.Directory))
	for _, key := range slices.Sorted(maps.Keys(s.Directory)) {
		switch at, name := (path{"directory", key}), s.Directory[key]; {
		case rules[name] != nil:
			if err := rules[name].CheckKey(key); err != nil {
				return s, nil, at.errorf("%v", err)
			}
			flat.Directory[key], _ = rules[name].Owner(key)
		case groups[name] != "":
			flat.Directory[key] = name
		case slices.Contains(shards, name):
			return s, nil, at.errorf("shard %q is in no group; list it under a group's dedicated", name)
		default:
			return s, nil, at.errorf("unknown group or shard %q; use one of %s",
				name, strings.Join(slices.Concat(names, slices.Sorted(maps.Keys(groups))), ", "))
		}
	}
	return flat, groups, nil
}

// compile checks the group, and adds its shards to groups.
func (g Group) compile(name string, shards []string, groups map[string]string) (*Placement, error) {
	at := path{"groups", name}
	switch {
	case !groupName.MatchString(name):
		return nil, at.errorf("is no name for a group; use up to 24 lower-case letters, digits, - and _")
	case slices.Contains(shards, name):
		return nil, at.errorf("is also a shard's name, so the directory could mean either; rename the group")
	case !g.Rule().HasRule():
		return nil, at.errorf("has no ring, modulo or ranges; write one, like ring: {shards: [s1, s2]}")
	case g.Ring != nil && len(g.Ring.Shards) == 0:
		return nil, append(at, "ring", "shards").errorf("is missing; list the group's shards, like [s1, s2]")
	}
	rule, err := New(g.Rule(), shards)
	if fault, ok := errors.AsType[*SpecError](err); ok {
		return nil, append(at, fault.Path...).errorf("%s", fault.Problem)
	}
	for i, shard := range g.Dedicated {
		if err := (path{"groups", name, "dedicated", strconv.Itoa(i)}).checkShard(shard, shards); err != nil {
			return nil, err
		}
	}
	for _, shard := range slices.Concat(rule.rule.shardNames(), g.Dedicated) {
		if other := groups[shard]; other != "" && other != name {
			return nil, at.errorf("shard %q is in group %s too; keep it in one of them", shard, other)
		}
		groups[shard] = name
	}
	return rule, nil
}

// GroupOf names the group that a shard, and so each of its keys, is in. It is empty if there is none.
func (p *Placement) GroupOf(shard string) string {
	if p == nil {
		return ""
	}
	return p.groups[shard]
}

// GroupOf names the group that a shard is in, before any open move. It is empty if there is none.
func (r *Routes) GroupOf(shard string) string { return r.base.GroupOf(shard) }
