package conflict

import (
	"hash/maphash"
	"unsafe"

	"github.com/shardstream/shardstream/internal/control"
)

var hashSeed = maphash.MakeSeed()

// belongsOn tells whether the placement gives a key to the shard, or the open move is taking it to or from there. A
// write of such a row needs no check. If another shard has the row too, it is misplaced there, and that shard finds it.
func belongsOn(placement *control.Placement, shard, key string) bool {
	if owner, placed := placement.WriteOwner(key); !placed || owner == shard {
		return placed
	}
	unit, moving := placement.Unit(key)
	return moving && (unit.From == shard || unit.To == shard)
}

// OtherOwner returns the shard that the placement gives a key to. It returns "" if the key belongs on the given shard,
// or if the placement does not cover it.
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

// belongingKeys caches the hashes of shard keys that belong on the shard, since placing a key costs a SHA-256.
type belongingKeys struct {
	placement *control.Placement
	hashes    [4096]uint64
}

// has is belongsOn through the cache.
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
