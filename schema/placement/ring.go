package placement

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"unsafe"
)

const (
	maxVNodes = 1 << 16
	maxWeight = 1000
	maxPoints = 1 << 22
)

// RingSpec describes a consistent-hash ring. The zero value is the 64-bit ring over every shard.
type RingSpec struct {
	// Bits is 64 (the default; points are named <shard>:<i>) or 32 (<shard>#<i>).
	Bits int `json:"bits,omitempty" yaml:"bits,omitempty"`
	// VNodes is the number of points per unit of weight: by default 256, or 150 with 32 bits.
	VNodes int `json:"vnodes,omitempty" yaml:"vnodes,omitempty"`
	// Shards are the ring's members, by default every shard.
	Shards []string `json:"shards,omitempty" yaml:"shards,omitempty"`
	// Weights multiply a member's points. The default is 1.
	Weights map[string]int `json:"weights,omitempty" yaml:"weights,omitempty"`
}

// Ring maps any bytes to one of its members. It is immutable and safe for concurrent use.
type Ring struct {
	shift   int      // drops the hash bits that the ring does not use
	points  []uint64 // ascending
	owners  []uint32 // for each point, an index into members
	members []string
	// firsts replaces a binary search. The ring is cut into equal slices, and hash>>sliceShift is a hash's slice.
	// firsts has the index of the first point at or after the start of each slice. There are more slices than points,
	// so a scan from there takes a step or two.
	firsts     []uint32
	sliceShift int
}

// NewRing builds the ring that spec describes over the given names, in any order.
// An error is a *SpecError.
func NewRing(spec RingSpec, shards []string) (*Ring, error) {
	spec = spec.WithDefaults(shards)
	if err := spec.check(shards); err != nil {
		return nil, err
	}
	r := &Ring{shift: 64 - spec.Bits, members: slices.Sorted(slices.Values(spec.Shards))}
	separator := ":"
	if spec.Bits == 32 {
		separator = "#"
	}
	type point struct {
		hash  uint64
		owner uint32
	}
	var points []point
	for owner, member := range r.members {
		for i := range spec.pointCount(member) {
			points = append(points, point{r.hash([]byte(member + separator + strconv.Itoa(i))), uint32(owner)})
		}
	}
	// Points do collide on 32 bits. The first name wins, whatever order the members came in.
	slices.SortFunc(points, func(a, b point) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.owner, b.owner))
	})
	for _, p := range points {
		r.points = append(r.points, p.hash)
		r.owners = append(r.owners, p.owner)
	}
	sliceBits := bits.Len(uint(len(points)))
	r.firsts, r.sliceShift = make([]uint32, 1<<sliceBits), spec.Bits-sliceBits
	for slice := range r.firsts {
		first, _ := slices.BinarySearch(r.points, uint64(slice)<<r.sliceShift)
		r.firsts[slice] = uint32(first)
	}
	return r, nil
}

// Owner returns the member that owns key, without allocating.
func (r *Ring) Owner(key []byte) string {
	return r.ownerAt(r.hash(key))
}

// Points yields the ring's points in ascending order, each with its owner. On a 32-bit ring two points can be equal,
// and then the first owns the keys.
func (r *Ring) Points() iter.Seq2[uint64, string] {
	return func(yield func(uint64, string) bool) {
		for i, point := range r.points {
			if !yield(point, r.members[r.owners[i]]) {
				return
			}
		}
	}
}

func (r *Ring) ownerAt(hash uint64) string {
	i := int(r.firsts[hash>>r.sliceShift])
	for i < len(r.points) && r.points[i] < hash {
		i++
	}
	if i == len(r.points) {
		i = 0
	}
	return r.members[r.owners[i]]
}

func (r *Ring) place(key string) string {
	// The hash only reads the bytes, and []byte(key) would allocate for a uuid.
	return r.Owner(unsafe.Slice(unsafe.StringData(key), len(key)))
}

func (r *Ring) shardNames() []string { return r.members }

func (r *Ring) hash(text []byte) uint64 {
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:]) >> r.shift
}

// WithDefaults fills in the fields that are not set, for a ring over the given shards.
func (s RingSpec) WithDefaults(shards []string) RingSpec {
	s.Bits = cmp.Or(s.Bits, 64)
	if s.Bits == 32 {
		s.VNodes = cmp.Or(s.VNodes, 150)
	}
	s.VNodes = cmp.Or(s.VNodes, 256)
	if len(s.Shards) == 0 {
		s.Shards = shards
	}
	return s
}

func (s RingSpec) pointCount(member string) int {
	return s.VNodes * cmp.Or(s.Weights[member], 1)
}

func (s RingSpec) check(shards []string) error {
	switch {
	case s.Bits != 32 && s.Bits != 64:
		return path{"ring", "bits"}.errorf("%d is not a ring size; use 64 or 32", s.Bits)
	case s.VNodes < 1 || s.VNodes > maxVNodes:
		return path{"ring", "vnodes"}.errorf("%d is out of range; use 1 to %d", s.VNodes, maxVNodes)
	case len(s.Shards) == 0:
		return path{"ring"}.errorf("has no shards; list at least one")
	}
	for _, member := range slices.Sorted(maps.Keys(s.Weights)) {
		at := path{"ring", "weights", member}
		if err := at.checkShard(member, s.Shards); err != nil {
			return err
		}
		if weight := s.Weights[member]; weight < 1 || weight > maxWeight {
			return at.errorf("%d is out of range; "+
				"use 1 to %d, or leave the shard out of ring.shards to give it no keys", weight, maxWeight)
		}
	}
	total := 0
	for i, member := range s.Shards {
		at := path{"ring", "shards", strconv.Itoa(i)}
		if err := at.checkShard(member, shards); err != nil {
			return err
		}
		if slices.Contains(s.Shards[:i], member) {
			return at.errorf("shard %q is listed twice; use weights to give it more keys", member)
		}
		total += s.pointCount(member)
		if total > maxPoints {
			return path{"ring"}.errorf("has more than %d points; lower vnodes or the weights", maxPoints)
		}
	}
	return nil
}
