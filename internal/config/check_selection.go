package config

import (
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
)

// leastMaskKey keeps a key from being guessed, which would let anyone test values against the hashes.
const leastMaskKey = 16

func (c checker) checkWhere(at path, where selection.Where, table Table) {
	for _, column := range lists.Keys(where) {
		c.checkNotExcluded(at.key(column), column, table)
		if condition := where[column]; condition.In == nil && condition.Not == nil && !condition.HasRange() {
			c.add(at.key(column), "has no condition; write a value, a list, null, or a mapping like {gte: 100}")
		}
	}
}

func (c checker) checkMask(at path, mask selection.Mask) {
	for _, column := range lists.Keys(mask) {
		c.checkChoice(at.key(column), mask[column], selection.Hash, selection.Drop)
	}
	if mask.Hashes() && len(c.MaskKey) < leastMaskKey {
		c.add(at, `hash needs a secret of at least %d characters; add mask_key: "${MASK_KEY}" at the top level`,
			leastMaskKey)
	}
}
