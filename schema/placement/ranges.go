package placement

import (
	"slices"
	"strconv"
)

// Ranges cuts the ordered keys into spans. A span ends where the next begins, so there can
// be neither a gap nor an overlap.
type Ranges struct {
	Type  KeyType `json:"type" yaml:"type"`
	Spans []Span  `json:"spans" yaml:"spans"`
}

// Span gives Shard the keys from From, inclusive, up to the next span's From.
type Span struct {
	// From is empty in the first span, which has no lower bound, and ascends after it.
	From  string `json:"from,omitempty" yaml:"from,omitempty"`
	Shard string `json:"shard" yaml:"shard"`
}

type rangeRule struct {
	keyType KeyType
	bounds  []string // bounds[i] is the lowest key of shards[i+1]
	shards  []string
}

func newRangeRule(spec Ranges, shards []string) (*rangeRule, error) {
	if !slices.Contains([]KeyType{Integer, Text, UUID}, spec.Type) {
		return nil, path{"ranges", "type"}.errorf("must say how keys are ordered; use integer, text or uuid")
	}
	if len(spec.Spans) == 0 {
		return nil, path{"ranges", "spans"}.errorf("is missing; list them like [{shard: s1}, {from: 1000, shard: s2}]")
	}
	r := &rangeRule{keyType: spec.Type}
	for i, span := range spec.Spans {
		if err := (path{"ranges", "spans", strconv.Itoa(i), "shard"}).checkShard(span.Shard, shards); err != nil {
			return nil, err
		}
		from := path{"ranges", "spans", strconv.Itoa(i), "from"}
		if i > 0 {
			if err := r.addBound(span.From, from); err != nil {
				return nil, err
			}
		} else if span.From != "" {
			return nil, from.errorf("leaves keys below %q without a shard; remove from in the first span", span.From)
		}
		r.shards = append(r.shards, span.Shard)
	}
	return r, nil
}

func (r *rangeRule) addBound(bound string, at path) error {
	if bound == "" {
		return at.errorf("is missing; give every span after the first its lowest key")
	}
	if err := r.keyType.check(bound); err != nil {
		return at.errorf("%v", err)
	}
	if n := len(r.bounds); n > 0 && r.keyType.Compare(bound, r.bounds[n-1]) <= 0 {
		return at.errorf("%q is not above %q in %s order, so the spans overlap; list them in ascending order",
			bound, r.bounds[n-1], r.keyType)
	}
	r.bounds = append(r.bounds, bound)
	return nil
}

func (r *rangeRule) place(key string) string {
	i, isBound := slices.BinarySearchFunc(r.bounds, key, r.keyType.Compare)
	if isBound {
		i++
	}
	return r.shards[i]
}

func (r *rangeRule) shardNames() []string { return r.shards }
