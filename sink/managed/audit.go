package managed

import (
	"context"

	"github.com/shardstream/shardstream/schema"
)

// Auditor lets verify compare one view with the shards. Expect is safe for concurrent use, also beside Scan.
type Auditor interface {
	// Expect gives what the view should hold for a source row, or false if it should hold nothing.
	// The item does not share the row's memory.
	Expect(table *schema.Table, row schema.Row) (Item, bool)
	// Scan visits every item that users' queries can see, in any order and in bounded memory.
	Scan(ctx context.Context, visit func(Item) error) error
	// Fetch gives what the view now holds at the addresses of these items, which came from Expect or Scan.
	Fetch(ctx context.Context, items []Item) ([]Item, error)
	// Evict removes items that Scan or Fetch gave, whatever their version, source and partition. It is for rows that
	// were written by hand, whose made-up versions could outrank a backfill and its sweep.
	Evict(ctx context.Context, items []Item) error
}

// Item is one row in one view.
type Item struct {
	// Identity is the row's, as schema.Table.AppendIdentity gives it. A damaged item may have only an approximation.
	Identity string
	// Digest covers everything that users can read of the row. For a stored item it is computed from the
	// stored values, never from a stored hash. A NULL and a column that the row's shard lacks digest alike.
	Digest uint64
	// Place is the target's own address of the item, where the identity is not enough.
	Place string
}
