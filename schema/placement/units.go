package placement

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// Keys lists the keys that the open move takes elsewhere. When all is false the rule changes too, and no list can be complete.
func (r *Routes) Keys() (keys []string, all bool) {
	if r.base == nil || r.next == nil {
		return nil, true
	}
	for _, directory := range []map[string]string{r.base.directory, r.next.directory} {
		for key := range directory {
			if _, moving := r.Unit(key); moving {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), reflect.DeepEqual(r.base.rule, r.next.rule)
}

// Units lists, in order, every unit of the open move that can hold a key.
func (r *Routes) Units() []Unit {
	units := map[Unit]bool{}
	keys, all := r.Keys()
	for _, key := range keys {
		unit, _ := r.Unit(key)
		units[unit] = true
	}
	if !all {
		overlaps(r.base.rule, r.next.rule, func(from, to string) {
			for bucket := 0; from != to && bucket < r.buckets; bucket++ {
				units[Unit{from, to, bucket}] = true
			}
		})
	}
	return slices.SortedFunc(maps.Keys(units), func(a, b Unit) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To), cmp.Compare(a.Bucket, b.Bucket))
	})
}

// overlaps visits each pair of shards that the two rules can give one key to. Between unlike rules that is every pair.
func overlaps(base, next rule, visit func(from, to string)) {
	switch a := base.(type) {
	case *Ring:
		if b, ok := next.(*Ring); ok && a.shift == b.shift {
			for _, point := range slices.Concat(a.points, b.points) {
				visit(a.members[a.ownerAt(point)], b.members[b.ownerAt(point)])
			}
			return
		}
	case *moduloRule:
		if b, ok := next.(*moduloRule); ok {
			for key := range len(a.shards) * len(b.shards) {
				visit(a.shards[key%len(a.shards)], b.shards[key%len(b.shards)])
			}
			return
		}
	case *rangeRule:
		if b, ok := next.(*rangeRule); ok && a.keyType == b.keyType {
			visit(a.shards[0], b.shards[0])
			for _, bound := range slices.Concat(a.bounds, b.bounds) {
				visit(a.place(bound), b.place(bound))
			}
			return
		}
	}
	for _, from := range shardsOf(base) {
		for _, to := range shardsOf(next) {
			visit(from, to)
		}
	}
}

func shardsOf(r rule) []string {
	switch r := r.(type) {
	case *Ring:
		return r.members
	case *moduloRule:
		return r.shards
	case *rangeRule:
		return r.shards
	}
	return nil
}
