package placement

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// Keys lists the directory keys that the open move takes to another shard. all is true if no other key moves. It is
// false if the move also changes the ring, modulo or ranges, whose keys cannot be listed.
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

// overlaps visits each pair of shards that some key can have as its owners under the two rules. For rules of different
// kinds it cannot tell, and visits every pair.
func overlaps(base, next rule, visit func(from, to string)) {
	switch a := base.(type) {
	case *Ring:
		if b, ok := next.(*Ring); ok && a.shift == b.shift {
			for _, point := range slices.Concat(a.points, b.points) {
				visit(a.ownerAt(point), b.ownerAt(point))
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
	for _, from := range base.shardNames() {
		for _, to := range next.shardNames() {
			visit(from, to)
		}
	}
}
