package placement

import (
	"maps"
	"slices"
)

// Placement is a compiled Spec. It is immutable and safe for concurrent use.
// A nil Placement places no key.
type Placement struct {
	directory map[string]string
	rule      rule
	keyType   KeyType
	// groups is by shard.
	groups map[string]string
}

// rule places every key of the Placement's key type.
type rule interface {
	place(key string) string
	// shardNames lists every shard that place can return, perhaps more than once.
	shardNames() []string
}

// New compiles spec, which may name only the given shards. Their order does not matter.
// An error is a *SpecError.
func New(spec Spec, shards []string) (*Placement, error) {
	spec, groups, err := spec.flatten(shards)
	if err != nil {
		return nil, err
	}
	p := &Placement{directory: maps.Clone(spec.Directory), keyType: Text, groups: groups}
	switch {
	case spec.Ring != nil && spec.Modulo != nil:
		return nil, path{"modulo"}.errorf("cannot be combined with ring; keep one of them")
	case spec.Ranges != nil && (spec.Ring != nil || spec.Modulo != nil):
		return nil, path{"ranges"}.errorf("cannot be combined with ring or modulo; keep one of them")
	case spec.Ring != nil:
		p.rule, err = NewRing(*spec.Ring, shards)
	case spec.Modulo != nil:
		p.keyType = Integer
		p.rule, err = newModuloRule(*spec.Modulo, shards)
	case spec.Ranges != nil:
		p.keyType = spec.Ranges.Type
		p.rule, err = newRangeRule(*spec.Ranges, shards)
	}
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(p.directory)) {
		at := path{"directory", key}
		if err := at.checkShard(p.directory[key], shards); err != nil {
			return nil, err
		}
		if err := p.CheckKey(key); err != nil {
			return nil, at.errorf("%v", err)
		}
	}
	return p, nil
}

// Owner returns the shard that owns key, without allocating.
//
// ok is false if p does not place the key: p is nil, or it is only a directory that lacks the key, or the key fails
// CheckKey. A row with such a key belongs to the shard that it came from.
func (p *Placement) Owner(key string) (shard string, ok bool) {
	if p == nil {
		return "", false
	}
	if shard, ok := p.directory[key]; ok {
		return shard, true
	}
	if p.rule == nil || !p.keyType.accepts(key) {
		return "", false
	}
	return p.rule.place(key), true
}

// KeyType returns the kind of key that p can place.
func (p *Placement) KeyType() KeyType {
	if p == nil {
		return Text
	}
	return p.keyType
}

// CheckKey explains why key is not of p's KeyType, or returns nil if it is.
func (p *Placement) CheckKey(key string) error {
	return p.KeyType().check(key)
}
