package verify

import "github.com/shardstream/shardstream/internal/conflict"

// standing is what the placement says of a row on a shard.
type standing int

const (
	// owned rows are local or reference rows, or on the shard that the placement gives them to.
	owned standing = iota
	// unplaced rows have a shard key that no placement speaks of. Another shard may hold the same identity.
	unplaced
	// copied rows are duplicates that an open move keeps, or are not among those to compare.
	copied
	// misplaced rows belong to another shard.
	misplaced
)

// counts tells whether views should hold the row.
func (s standing) counts() bool { return s == owned || s == unplaced }

// standing judges a shard's row by its placement key, which is nil if it has none. A misplaced one has an owner.
func (c *Comparison) standing(shard string, key []byte) (_ standing, owner string) {
	switch {
	case c.Counts != nil && (key == nil || !c.Counts(shard, key)):
		return copied, ""
	case c.placement == nil || key == nil:
		return owned, ""
	case c.placement.Spec == nil && c.placement.Move == nil:
		return unplaced, ""
	}
	owner, placed := c.placement.WriteOwner(string(key))
	switch {
	case !placed:
		return unplaced, ""
	case owner == shard:
		return owned, ""
	}
	if conflict.OtherOwner(c.placement, shard, string(key)) == "" {
		return copied, ""
	}
	return misplaced, owner
}
