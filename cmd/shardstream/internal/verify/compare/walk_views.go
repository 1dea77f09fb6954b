package compare

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// lookupRows is what a lookup by key counts for against a shard's rate, since it costs more than a row of a scan.
const lookupRows = 2

// walkViews reads the next pages of the views that have had all of the shards' rows. They take turns, and each gets at
// least one page. It returns a shard's error, and leaves a view's in that view.
func (s *slice) walkViews(ctx context.Context) error {
	for more := true; more; {
		more = false
		for _, view := range s.table.active() {
			if !view.Cursor.Paging || view.Cursor.Done {
				continue
			}
			if err := s.walkPage(ctx, view); err != nil {
				return err
			}
			more = true
		}
		more = more && s.room > 0 && time.Now().Before(s.until)
	}
	return nil
}

// walkPage makes suspects of a page's items that no row calls for. One whose row calls for another item at the same
// address is not suspected, or a changed row would be counted in both halves of the walk.
func (s *slice) walkPage(ctx context.Context, view *View) error {
	bySource, limit := map[string][]managed.Item{}, min(chunkRows, max(1, s.RowsPerSecond/lookupRows))
	visit := func(item managed.Item, from string) {
		view.Cursor.Paged++
		if s.fetched[view][item] {
			return
		}
		if !slices.ContainsFunc(s.table.Shards, func(shard *source.Shard) bool { return shard.Name == from }) {
			from = ""
		}
		bySource[from], s.room = append(bySource[from], item), s.room-1
	}
	view.Cursor.Page, view.Err = managed.Page(ctx, view.Auditor, view.Cursor.Page, limit, visit)
	if view.Err != nil {
		return nil
	}
	view.Cursor.Done = view.Cursor.Page == ""
	var mu sync.Mutex
	wanted := map[managed.Item]bool{}
	// An item is looked up on the shard that it names. If that is wrong, the recheck asks all shards.
	err := parallel.Each(s.table.Shards, len(s.table.Shards), func(shard *source.Shard) error {
		items := slices.Concat(bySource[shard.Name], bySource[""])
		return s.lookUp(ctx, shard, items, func(table *schema.Table, row schema.Row) {
			items := view.expect(nil, table, row)
			mu.Lock()
			defer mu.Unlock()
			for _, item := range items {
				wanted[addressOf(item)] = true
			}
		})
	})
	for _, items := range bySource {
		for _, item := range items {
			if !wanted[addressOf(item)] {
				s.suspect(view, item, item)
			}
		}
	}
	return err
}

func addressOf(item managed.Item) managed.Item {
	return managed.Item{Identity: item.Identity, Place: item.Place}
}

// lookUp visits a shard's rows for some items, at the comparison's rate.
func (s *slice) lookUp(
	ctx context.Context, shard *source.Shard, items []managed.Item, visit func(*schema.Table, schema.Row),
) error {
	throttle, shapes := s.newThrottle("shard "+shard.Name), s.Catalogues[shard.Name][s.table.Name]
	identities := lists.Union(lists.Map(items, func(item managed.Item) string { return item.Identity }))
	for batch := range slices.Chunk(identities, fetchBatch) {
		queries := 1
		if len(shapes) > 1 { // each tenant's schema takes a query of its own
			queries = len(lists.Group(batch, func(identity string) string { return schema.SplitKey(identity)[0] }))
		}
		if err := s.fetch(ctx, shard, s.table.Name, batch, visit); err != nil {
			return err
		}
		if err := throttle.count(ctx, lookupRows*len(batch)+queries*s.queryRows()/4); err != nil {
			return err
		}
	}
	return nil
}
