package conflict

import (
	"hash/maphash"
	"unsafe"

	"github.com/shardstream/shardstream/internal/control"
)

var hashSeed = maphash.MakeSeed()

// belongsOn tells whether the placement gives a key to the shard, or the open move is taking it to or from there.
// Rows at home need no probe: if another shard has one too, it is misplaced there, and that shard finds it.
func belongsOn(placement *control.Placement, shard, key string) bool {
	if owner, placed := placement.WriteOwner(key); !placed || owner == shard {
		return placed
	}
	unit, moving := placement.Unit(key)
	return moving && (unit.From == shard || unit.To == shard)
}

// OtherOwner names the shard that the placement gives a key to, unless the key is at home or is not placed.
func OtherOwner(placement *control.Placement, shard, key string) string {
	if belongsOn(placement, shard, key) {
		return ""
	}
	owner, _ := placement.WriteOwner(key)
	return owner
}

// misplaced groups identities by OtherOwner.
func misplaced(placement *control.Placement, shard string, identities []string) map[string][]string {
	if placement.Spec == nil {
		return nil
	}
	byOwner := map[string][]string{}
	for key, rows := range byKey(identities) {
		if owner := OtherOwner(placement, shard, key); owner != "" {
			byOwner[owner] = append(byOwner[owner], rows...)
		}
	}
	return byOwner
}

// belongingKeys remembers hashes of shard keys that are at home, since placing a key costs a SHA-256.
type belongingKeys struct {
	placement *control.Placement
	hashes    [4096]uint64
}

// has is belongsOn.
func (h *belongingKeys) has(placement *control.Placement, shard string, key []byte) bool {
	if placement.Spec == nil {
		return false
	}
	if placement != h.placement {
		*h = belongingKeys{placement: placement}
	}
	hash := maphash.Bytes(hashSeed, key)
	slot := &h.hashes[hash%uint64(len(h.hashes))]
	// Placing only reads the key, and string(key) would allocate.
	if *slot != hash && belongsOn(placement, shard, unsafe.String(unsafe.SliceData(key), len(key))) {
		*slot = hash
	}
	return *slot == hash
}
