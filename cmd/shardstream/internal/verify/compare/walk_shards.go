package compare

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// shardPart is what one shard adds to a slice.
type shardPart struct {
	place ShardCursor
	// expected has the items of each view.
	expected [][]managed.Item
	err      error
}

// walkShards reads the shards' next rows, and makes suspects of those that a view does not have right.
func (s *slice) walkShards(ctx context.Context, views []*View) error {
	parts := parallel.Map(s.table.Shards, func(shard *source.Shard) *shardPart {
		part := &shardPart{place: views[0].Cursor.of(shard.Name), expected: make([][]managed.Item, len(views))}
		part.err = s.readPart(ctx, shard, views, part)
		return part
	})
	next := Cursor{Shards: map[string]ShardCursor{}}
	for i, part := range parts {
		if part.err != nil {
			return part.err
		}
		next.Shards[s.table.Shards[i].Name] = part.place
	}
	if !slices.ContainsFunc(parts, func(part *shardPart) bool { return !part.place.Done }) {
		next = Cursor{Paging: true}
	}
	for i, view := range views {
		// All shards' items are fetched together, since ClickHouse reads thousands of rows to find each one.
		expected := lists.FlatMap(parts, func(part *shardPart) []managed.Item { return part.expected[i] })
		view.Cursor, view.Expected = next, int64(len(expected))
		view.Err = s.fetchExpected(ctx, view, expected)
	}
	return nil
}

// readPart reads at least one chunk, unless the shard has none left, and advances the part's place.
func (s *slice) readPart(ctx context.Context, shard *source.Shard, views []*View, part *shardPart) error {
	place, throttle := &part.place, s.newThrottle("shard "+shard.Name)
	shapes := slices.SortedFunc(slices.Values(s.Catalogues[shard.Name][s.table.Name]), func(a, b *source.Shape) int {
		return strings.Compare(a.Tenant(), b.Tenant())
	})
	share, rows, full := max(1, s.room/len(s.table.Shards)), 0, false
	var read chunk
	for n, shape := range shapes {
		if place.Done || shape.Tenant() < place.Tenant {
			continue
		}
		if shape.Tenant() != place.Tenant {
			place.Tenant, place.Scan = shape.Tenant(), source.ScanCursor{}
		}
		scanner, unread := s.newScanner(shard, nil), false
		scanner.Cursor, scanner.MaxRows = &place.Scan, min(scanner.MaxRows, share)
		err := s.readCurrent(ctx, shard, shape, func(r relation) error {
			for read.relation = r; !full && !scanner.Done(r.shape); {
				if err := read.next(ctx, scanner); err != nil {
					return err
				}
				s.expect(&read, views, part)
				if err := throttle.count(ctx, max(len(read.rows), s.queryRows())); err != nil {
					return err
				}
				rows += len(read.rows)
				full = rows >= share || time.Now().After(s.until)
			}
			begun := min(1, float64(len(place.Scan.Leaves))/float64(max(1, len(r.shape.Leaves))))
			place.Fraction = (float64(n) + begun*place.Scan.Fraction()) / float64(len(shapes))
			unread = !scanner.Done(r.shape)
			return nil
		})
		if err != nil || unread {
			return err
		}
	}
	*place = ShardCursor{Done: true, Fraction: 1}
	return nil
}

func (s *slice) expect(read *chunk, views []*View, part *shardPart) {
	for _, row := range read.rows {
		if ownership, _ := s.ownership(read.shard.Name, read.table.PlacementKey(row)); !ownership.counts() {
			continue
		}
		for i, view := range views {
			part.expected[i] = view.expect(part.expected[i], read.table, row)
		}
	}
}

func (s *slice) fetchExpected(ctx context.Context, view *View, expected []managed.Item) error {
	found, err := view.Auditor.Fetch(ctx, expected)
	if err != nil {
		return err
	}
	identity := func(item managed.Item) string { return item.Identity }
	stored := lists.Group(found, identity)
	for row, items := range lists.Group(expected, identity) {
		if digestOf(stored[row]) != digestOf(items) {
			s.suspect(view, items[0], stored[row]...) // the recheck finds the row's other items
		}
	}
	if view.Cursor.Paging {
		s.fetched[view] = lists.Set(found)
	}
	return nil
}
