package placement

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Crossing explains how the open move takes a key out of its group, or returns nil if every key stays in its own.
// A placement without groups binds no key, so any move from it is allowed.
func (r *Routes) Crossing() error {
	base, next := r.base, r.next
	if base == nil || next == nil || len(base.groups) == 0 {
		return nil
	}
	if len(next.groups) == 0 {
		if len(slices.Compact(slices.Sorted(maps.Values(base.groups)))) > 1 {
			return errors.New("the new placement has no groups, so it would take the keys out of theirs: " +
				"keep the groups, or first move all keys into one and remove the others")
		}
		return nil
	}
	if from, to := base.defaultGroup(), next.defaultGroup(); from != to {
		return fmt.Errorf("the new placement would take every key that is not in the directory "+
			"from group %s to group %s: keep default_group", from, to)
	}
	for _, shard := range slices.Sorted(maps.Keys(base.groups)) {
		if from, to := base.groups[shard], next.groups[shard]; to != "" && to != from {
			return fmt.Errorf("the new placement would take shard %s from group %s to group %s: "+
				"first move its keys to the other shards of %[2]s, with a placement that has it in no group",
				shard, from, to)
		}
	}
	var crossing []string
	for _, directory := range []map[string]string{base.directory, next.directory} {
		for key := range directory {
			if from := base.groupOfKey(key); from != "" && from != next.groupOfKey(key) {
				crossing = append(crossing, key)
			}
		}
	}
	if len(crossing) == 0 {
		return nil
	}
	key := slices.Min(crossing)
	return fmt.Errorf("this would take key %q from group %s to group %s: keep it in %[2]s, "+
		"or move it across with `shardstream reshard start --key KEY --to %[3]s`",
		key, base.groupOfKey(key), next.groupOfKey(key))
}

func (p *Placement) defaultGroup() string { return p.groups[p.rule.shardNames()[0]] }

func (p *Placement) groupOfKey(key string) string {
	shard, _ := p.Owner(key)
	return p.groups[shard]
}

// Regroups tells whether the open move changes a placement that has groups, or gives it some. Such a change matters
// even if it moves no key, since it decides where later moves may take them.
func (r Routing) Regroups() bool {
	return r.Move != nil && r.hasGroups() && !reflect.DeepEqual(r.Spec, &r.Move.Spec)
}

func (r Routing) hasGroups() bool {
	return r.Spec != nil && len(r.Spec.Groups) > 0 || r.Move != nil && len(r.Move.Spec.Groups) > 0
}
