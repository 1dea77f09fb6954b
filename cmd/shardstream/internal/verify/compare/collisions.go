package compare

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// filterBits takes up to 16 MiB. With a million shard keys, under 1% of them are probed needlessly on each shard.
const filterBits = 1 << 27

// detector finds the rows of a table that may be in conflict between shards, in one pass and in bounded memory.
// Comparing the views would not find them all: an index can hold both rows of one identity, or neither.
//
// Two rows with one identity have the same shard key. So the reader of each shard sets a bit for each of its keys in a
// shared filter, and then tests the other shards' bits for that key. Whichever row is read second finds the bit of the
// first. Its identity is then looked up on that shard, so a false positive costs only time. In a healthy fleet no key
// is on two shards, and almost nothing is looked up.
type detector struct {
	*Comparison
	table  *Table
	filter sparseArray
	// probes has, for each shard that is being read, the identities to look up on each other one.
	probes [][][]string
}

// newDetector returns nil if the table's rows cannot be in conflict. A nil detector's methods do nothing.
func (c *Comparison) newDetector(t *Table) *detector {
	keyed := slices.ContainsFunc(c.Catalogues.Relations(t), (*source.Shape).Keyed)
	if c.placement == nil || len(t.Shards) < 2 || !keyed {
		return nil
	}
	probes := lists.Map(t.Shards, func(*source.Shard) [][]string { return make([][]string, len(t.Shards)) })
	return &detector{Comparison: c, table: t, filter: newSparseArray(filterBits / 64), probes: probes}
}

// add takes a row of the table's nth shard. Only one goroutine may call it for each shard.
func (c *detector) add(n int, table *schema.Table, row schema.Row, placementKey []byte, ownership ownership) {
	if c != nil && ownership == misplaced {
		c.table.contested.add(string(table.AppendIdentity(nil, row)))
	}
	if c == nil || ownership != unplaced {
		return
	}
	key := maphash.Bytes(seed, placementKey)
	if word, bit := markOf(key, n); c.filter.at(word).Load()&bit == 0 {
		c.filter.at(word).Or(bit)
	}
	for other := range c.table.Shards {
		if word, bit := markOf(key, other); other != n && c.filter.at(word).Load()&bit != 0 {
			c.probes[n][other] = append(c.probes[n][other], string(table.AppendIdentity(nil, row)))
		}
	}
}

// markOf locates a shard's bit for a key's hash. The bits of one key are adjacent, so that they share a cache line.
func markOf(key uint64, shard int) (word uint32, bit uint64) {
	place := (key + uint64(shard)) % filterBits
	return uint32(place / 64), 1 << (place % 64)
}

// probe looks up, on the other shards, the identities that add has queued for the nth shard.
func (c *detector) probe(ctx context.Context, n int) error {
	if c == nil {
		return nil
	}
	for other, identities := range c.probes[n] {
		c.probes[n][other] = nil
		err := c.fetch(ctx, c.table.Shards[other], c.table.Name, identities, func(table *schema.Table, row schema.Row) {
			c.table.contested.add(string(table.AppendIdentity(nil, row)))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
