package compare

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/sink/managed"
)

const shardsAtOnce = 8

// scan is one concurrent read of a table's shards and of some of its views.
type scan struct {
	*Comparison
	table *Table
	doing string
	views []*View
	// visit is given an item of a view, from the shards with sign +1 and from the view with -1, concurrently.
	visit func(view int, item managed.Item, sign int64)
	// detector, if set, looks for conflicts in the same scan.
	detector *detector

	rows atomic.Int64
}

// run returns a shard's error. A view's error is left in that view.
func (s *scan) run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(len(s.views) + shardsAtOnce)
	// Each view of a table has the full rate, even if several are in one target. Tables share those limiters.
	perTarget := map[string]int{}
	for i, view := range s.views {
		perTarget[view.Target]++
		throttle := s.newThrottle(fmt.Sprint(view.Target, " ", perTarget[view.Target]))
		g.Go(func() error {
			if err := s.readView(ctx, i, throttle); ctx.Err() == nil {
				view.Err = err
			}
			return nil
		})
	}
	for n, shard := range s.table.Shards {
		g.Go(func() error {
			return s.readAll(ctx, shard, s.table, func(read *chunk) error { return s.addChunk(ctx, n, read) })
		})
	}
	return g.Wait()
}

func (s *scan) readView(ctx context.Context, i int, throttle *throttle) error {
	view := s.views[i]
	view.rows = 0
	return view.Auditor.Scan(ctx, func(item managed.Item) error {
		if s.table.selects(item.Identity) {
			view.rows++
			s.visit(i, item, -1)
		}
		return throttle.count(ctx, 1)
	})
}

// addChunk takes rows of the table's nth shard.
func (s *scan) addChunk(ctx context.Context, n int, read *chunk) error {
	s.report(s.doing+" "+s.table.Name, read.done)
	var counted int64
	var items []managed.Item
	for _, row := range read.rows {
		key := read.table.PlacementKey(row)
		ownership, _ := s.ownership(read.shard.Name, key)
		s.detector.add(n, read.table, row, key, ownership)
		if !ownership.counts() {
			continue
		}
		counted++
		for i, view := range s.views {
			items = view.expect(items[:0], read.table, row)
			for _, item := range items {
				s.visit(i, item, +1)
			}
		}
	}
	s.rows.Add(counted)
	return s.detector.probe(ctx, n)
}
