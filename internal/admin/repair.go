package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/verify"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// repairDifferences backfills the differences' shard keys, and leaves in the comparison only those that still stand.
//
// What was written by hand can carry a version or source that a backfill neither replaces nor sweeps. So extra
// rows are evicted first, and changed ones if a backfill alone fails: until the next, they are missing.
func (p *Pipeline) repairDifferences(ctx context.Context, c *verify.Comparison, compared *control.Placement) error {
	for _, evicting := range [][]verify.Kind{{verify.Extra}, {verify.Extra, verify.Changed}} {
		if !differs(c) {
			return nil
		}
		for _, view := range c.Views {
			if err := evict(ctx, view, evicting); err != nil {
				return blame.On(view.Target, err)
			}
			if err := p.backfillDifferences(ctx, c, view); err != nil {
				return err
			}
		}
		if err := verify.Recheck(ctx, c); err != nil {
			return err
		}
		if err := p.requireSamePlacement(ctx, c, compared); err != nil {
			return err
		}
	}
	return nil
}

func evict(ctx context.Context, view *verify.View, kinds []verify.Kind) error {
	var items []sink.Item
	for _, d := range view.Differences {
		if slices.Contains(kinds, d.Kind) {
			items = append(items, d.Stored...)
		}
	}
	for batch := range slices.Chunk(items, 1000) {
		if err := view.Auditor.Evict(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// maxRepairKeys keeps a backfill's begin record small. With more keys, the whole table is as quick.
const maxRepairKeys = 1000

// backfillDifferences also covers an extra row's key on every shard, in case one has gained the row since.
func (p *Pipeline) backfillDifferences(ctx context.Context, c *verify.Comparison, view *verify.View) error {
	for _, shard := range c.Shards {
		found := map[string]bool{}
		for _, d := range view.Differences {
			if d.Shard == "" || d.Shard == shard.Name {
				found[schema.SplitKey(d.Identity)[0]] = true
			}
		}
		scope := schema.Scope{Table: c.Table, Target: view.Target}
		if len(found) <= maxRepairKeys && !view.Truncated {
			for key := range found {
				_, err := p.CanonicalKeys(ctx, shard, c.Table, []string{key})
				if _, impossible := errors.AsType[Usage](err); !impossible {
					scope.Keys = append(scope.Keys, key)
				}
			}
			if len(scope.Keys) == 0 {
				continue
			}
		}
		if _, err := p.queue(ctx, shard, scope); err != nil {
			return blame.On("shard "+shard.Name, err)
		}
	}
	return nil
}
