package compare

import "github.com/shardstream/shardstream/internal/conflict"

// ownership is what the placement says of a row on a shard.
type ownership int

const (
	// owned rows are local or reference rows, or on the shard that the placement gives them to.
	owned ownership = iota
	// unplaced rows have a shard key that the placement does not cover. Another shard may hold the same identity.
	unplaced
	// copied rows are duplicates that an open move keeps, or are not among those to compare.
	copied
	// misplaced rows belong to another shard.
	misplaced
)

// counts tells whether views should hold the row.
func (s ownership) counts() bool { return s == owned || s == unplaced }

// ownership classifies a shard's row by its placement key, which is nil if it has none. For a misplaced row it also
// returns the shard that should have it.
func (c *Comparison) ownership(shard string, key []byte) (_ ownership, owner string) {
	switch {
	case c.Counts != nil && (key == nil || !c.Counts(shard, key)):
		return copied, ""
	case c.placement == nil || key == nil:
		return owned, ""
	case c.placement.Spec == nil && c.placement.Move == nil:
		return unplaced, ""
	}
	switch owner, placed := c.placement.WriteOwner(string(key)); {
	case !placed:
		return unplaced, ""
	case owner == shard:
		return owned, ""
	case conflict.OtherOwner(c.placement, shard, string(key)) == "":
		return copied, ""
	default:
		return misplaced, owner
	}
}
