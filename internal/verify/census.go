package verify

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// filterBits takes up to 16 MiB. A table with a million shard keys makes under 1% of needless probes for each shard.
const filterBits = 1 << 27

// census finds the rows of a table that may be in conflict, in one pass and in bounded memory. The views cannot show
// them all: an index can hold both rows of one identity, or neither.
//
// Two rows with one identity have one shard key. So each shard marks its keys in a filter, and then looks for the
// other shards' marks: whichever row is read second finds the mark of the first. Its identity is probed on that shard,
// so a false positive costs only time. In a healthy fleet no key is on two shards, and next to nothing is probed.
type census struct {
	*Comparison
	table  *Table
	filter words
	// probes has, for each shard that is being read, the identities to look up on each other one.
	probes [][][]string
}

// newCensus gives nil, which does nothing, if the table's rows cannot be in conflict.
func (c *Comparison) newCensus(t *Table) *census {
	keyed := slices.ContainsFunc(c.Catalogues.Relations(t), (*source.Shape).Keyed)
	if c.placement == nil || len(t.Shards) < 2 || !keyed {
		return nil
	}
	probes := make([][][]string, len(t.Shards))
	for n := range probes {
		probes[n] = make([][]string, len(t.Shards))
	}
	return &census{Comparison: c, table: t, filter: newWords(filterBits / 64), probes: probes}
}

// add takes a row of the table's nth shard. Each shard has one caller.
func (c *census) add(n int, table *schema.Table, row schema.Row, placementKey []byte, standing standing) {
	if c != nil && standing == misplaced {
		c.table.contested.add(string(table.AppendIdentity(nil, row)))
	}
	if c == nil || standing != unplaced {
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

// markOf puts the shards' marks for one key side by side, so that they share a cache line.
func markOf(key uint64, shard int) (word uint32, bit uint64) {
	place := (key + uint64(shard)) % filterBits
	return uint32(place / 64), 1 << (place % 64)
}

// probe looks up what add has left of the nth shard's rows.
func (c *census) probe(ctx context.Context, n int) error {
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
