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

// Spreader is an Auditor whose view can hold several items for one row, each at a Place of its own.
type Spreader interface {
	// AppendExpected appends all of them, in an order that depends only on the items. Expect gives just the first.
	AppendExpected(items []Item, table *schema.Table, row schema.Row) []Item
}

// AppendExpected appends all that the view of any Auditor should hold for a source row.
func AppendExpected(items []Item, a Auditor, table *schema.Table, row schema.Row) []Item {
	if spreader, ok := a.(Spreader); ok {
		return spreader.AppendExpected(items, table, row)
	}
	if item, held := a.Expect(table, row); held {
		return append(items, item)
	}
	return items
}

// FirstExpected implements Auditor.Expect for a Spreader.
func FirstExpected(s Spreader, table *schema.Table, row schema.Row) (Item, bool) {
	if items := s.AppendExpected(nil, table, row); len(items) > 0 {
		return items[0], true
	}
	return Item{}, false
}

// Pager is an Auditor whose Scan can be taken a page at a time, days apart and by different processes.
type Pager interface {
	// Page visits about limit items that follow a cursor, each with the shard that it is recorded to have come from.
	// The first page follows "". It gives the cursor of the next page, or "" after the last. The cost of a page does
	// not depend on how far it is from the first, and nothing is held on the server between two.
	//
	// The pages cover every item that is not written meanwhile, a few perhaps twice.
	Page(ctx context.Context, after string, limit int, visit func(item Item, source string)) (next string, err error)
}

// Page reads a page of any Auditor. One that is no Pager has a single page, whose items have no source.
func Page(
	ctx context.Context, a Auditor, after string, limit int, visit func(item Item, source string),
) (next string, err error) {
	if pager, ok := a.(Pager); ok {
		return pager.Page(ctx, after, limit, visit)
	}
	return "", a.Scan(ctx, func(item Item) error {
		visit(item, "")
		return nil
	})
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
