package compare

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// maxWalked bounds the rows whose items one call of Walk holds.
	maxWalked = 100_000
	// lagPause is longer than a healthy target lags.
	lagPause = 1500 * time.Millisecond
)

// Walk compares the next slice of each table, reading it for about the given time. A table's views must be Abreast.
// The outcome is as Compare's, except that conflicts and copies are not looked for. A view's Cursor counts only if
// Walk, the table and the view all end with no error.
//
// A walk reads the shards' rows in disk order and fetches each from the views, which finds missing and changed rows.
// Then it reads each view in its own order and fetches each item from a shard, which finds extra ones. So it carries
// nothing from one slice to the next but a cursor. Compare's sums would not do: within days, writes upset every bucket.
func Walk(ctx context.Context, c *Comparison, span time.Duration) error {
	c.Catalogues = Catalogues{}
	if err := c.refresh(ctx, c.Tables); err != nil {
		return err
	}
	err := Each(ctx, c.Tables, func(ctx context.Context, t *Table) error {
		s := &slice{
			Comparison: c, table: t, until: time.Now().Add(span), room: maxWalked / min(tablesAtOnce, len(c.Tables)),
			suspects: map[*View]map[string]*Difference{}, fetched: map[*View]map[managed.Item]bool{},
		}
		return s.walk(ctx)
	})
	if err != nil {
		return err
	}
	if err := c.dropLagging(ctx); err != nil {
		return err
	}
	return c.recheck(ctx)
}

// slice is one call of Walk, for one table. Its two halves are in walk_shards.go and walk_views.go.
type slice struct {
	*Comparison
	table *Table
	// It stops reading at the time until, or when it has read room rows.
	until    time.Time
	room     int
	suspects map[*View]map[string]*Difference
	// fetched has the items that the first half has judged. A table that fits in one slice is thus read only once.
	fetched map[*View]map[managed.Item]bool
}

func (s *slice) walk(ctx context.Context) error {
	views := s.table.active()
	for _, view := range views {
		s.suspects[view] = map[string]*Difference{}
	}
	if len(views) == 0 {
		return nil
	}
	if !views[0].Cursor.Paging {
		if err := s.walkShards(ctx, views); err != nil {
			return err
		}
	}
	if err := s.walkViews(ctx); err != nil {
		return err
	}
	suspects := 0
	for _, view := range views {
		view.suspects = slices.Collect(maps.Values(s.suspects[view]))
		suspects = max(suspects, len(view.suspects))
	}
	// Each suspect is about to be looked up on every shard.
	return s.newThrottle("shard "+s.table.Shards[0].Name).count(ctx, suspects*(1+confirmations))
}

// suspect adds an address at which a row may be wrong. stored is what the view was seen to have.
func (s *slice) suspect(view *View, place managed.Item, stored ...managed.Item) {
	d := s.suspects[view][place.Identity]
	if d == nil {
		d = &Difference{Identity: place.Identity}
		s.suspects[view][place.Identity] = d
	}
	if !slices.ContainsFunc(d.places, func(known managed.Item) bool { return known.Place == place.Place }) {
		d.places = append(d.places, place)
	}
	d.Stored = append(d.Stored, stored...)
}

// queryRows is the least that a query counts for, in rows, so that the rate also bounds what tiny relations cost.
func (s *slice) queryRows() int { return min(200, s.RowsPerSecond/10) }

// dropLagging looks at the suspects once more after a pause. Under live writes nearly every slice has a few that were
// only on their way, and a recheck would wake capture and read the log for them. It drops those that are now right,
// those that the stream has just rewritten, and those that the shards disagree about.
func (c *Comparison) dropLagging(ctx context.Context) error {
	tables := lists.Filter(c.Tables, func(t *Table) bool { return len(suspected(t)) > 0 })
	if len(tables) == 0 {
		return nil
	}
	earlier := map[*Difference][]managed.Item{}
	for _, view := range suspected(tables...) {
		for _, d := range view.suspects {
			earlier[d] = d.Stored
		}
	}
	reads, err := c.look(ctx, tables, func(ctx context.Context, _ []*Table) error { return retry.Sleep(ctx, lagPause) })
	if err != nil {
		return err
	}
	for _, t := range tables {
		for _, view := range suspected(t) {
			view.suspects = slices.DeleteFunc(view.suspects, func(d *Difference) bool {
				return d.Kind == "" || reads[t.Name].inconclusive[d.Identity] || isRewritten(earlier[d], d.Stored)
			})
		}
	}
	return nil
}

// isRewritten tells whether a view has replaced all of its items for a row.
func isRewritten(earlier, now []managed.Item) bool {
	kept := func(item managed.Item) bool { return slices.Contains(earlier, item) }
	return len(earlier) > 0 && len(now) > 0 && !slices.ContainsFunc(now, kept)
}
