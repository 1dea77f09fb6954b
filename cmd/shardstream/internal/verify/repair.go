package verify

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// maxRepairKeys keeps a backfill's begin record small. With more keys, backfilling the entire table is as quick.
const maxRepairKeys = 1000

// repairDifferences backfills the differences' shard keys, and marks those that are then gone as repaired.
//
// A row that was written to a target by hand can carry a version or a source that a backfill neither replaces nor
// sweeps, so it has to be evicted. Extra rows are evicted at once. Changed rows are evicted only in a second round,
// if a backfill alone has not mended them, because users miss an evicted row until its backfill arrives.
func (v *verifier) repairDifferences(ctx context.Context, c *compare.Comparison, found differences) error {
	for _, t := range c.Tables {
		skipContested(t)
	}
	// Recheck removes from the comparison the differences that are gone. Those that outlast it are unmarked again.
	found.setRepaired(c, true)
	for _, evicting := range [][]compare.Kind{{compare.Extra}, {compare.Extra, compare.Changed}} {
		err := compare.Each(ctx, c.Tables, func(ctx context.Context, t *compare.Table) error {
			for _, view := range t.Views {
				if view.Err == nil && len(view.Differences) > 0 {
					view.Err = v.repairView(ctx, c, t, view, evicting)
				}
			}
			return nil
		})
		if err == nil {
			err = compare.Recheck(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	found.setRepaired(c, false)
	return nil
}

// setRepaired marks the differences that the comparison still has.
func (found differences) setRepaired(c *compare.Comparison, repaired bool) {
	for _, t := range c.Tables {
		for _, view := range t.Views {
			for _, d := range view.Differences {
				found[d].Repaired = repaired
			}
		}
	}
}

// skipContested leaves a difference unrepaired if its backfill would cover a row that the shards disagree about. That
// backfill would put one shard's row in the place of the other's, or sweep a misplaced row out of the targets.
func skipContested(t *compare.Table) {
	contested := t.ContestedKeys()
	for _, view := range t.Views {
		view.Differences = slices.DeleteFunc(view.Differences, func(d *compare.Difference) bool {
			local, parts := schema.SplitIdentity(d.Identity)
			return len(contested) > 0 && (local != "" || contested[parts[0]])
		})
	}
}

func (v *verifier) repairView(
	ctx context.Context, c *compare.Comparison, t *compare.Table, view *compare.View, evicting []compare.Kind,
) error {
	var items []managed.Item
	for _, d := range view.Differences {
		if slices.Contains(evicting, d.Kind) {
			items = append(items, d.Stored...)
		}
	}
	for batch := range slices.Chunk(items, 1000) {
		if err := view.Auditor.Evict(ctx, batch); err != nil {
			return err
		}
	}
	for _, shard := range t.Shards {
		scopes, err := repairScopes(ctx, shard, c.Catalogues[shard.Name][t.Name], t, view)
		for i := 0; err == nil && i < len(scopes); i++ {
			_, err = v.QueueBackfill(ctx, shard, schema.Scope{Table: t.Name, Target: view.Target, Keys: scopes[i]})
		}
		if err != nil {
			return blame.On("shard "+shard.Name, err)
		}
	}
	return nil
}

// repairScopes gives the keys of each backfill that a shard has to run for a view. No keys stands for the entire table.
// An extra row's key is backfilled on every shard that could have it, in case one has gained the row since.
func repairScopes(
	ctx context.Context, shard *source.Shard, relations []*source.Shape, t *compare.Table, view *compare.View,
) ([][]string, error) {
	found, keyless := map[string]bool{}, len(relations) == 0 || !relations[0].Keyed()
	for _, d := range view.Differences {
		local, parts := schema.SplitIdentity(d.Identity)
		switch holder := cmp.Or(d.Shard, local); {
		case holder != "" && holder != shard.Name:
		case local != "" || keyless:
			return [][]string{nil}, nil
		default:
			found[parts[0]] = true
		}
	}
	if (len(found) > maxRepairKeys || view.Truncated) && len(t.ContestedKeys()) == 0 {
		return [][]string{t.Keys}, nil
	}
	// A key that was put in a view by hand may be no value of the key's type. InBatches leaves such keys out.
	var keys []string
	err := pg.InBatches(slices.Collect(maps.Keys(found)), maxRepairKeys, func(batch []string) error {
		printed, err := shard.PrintKeys(ctx, relations[0], batch)
		keys = append(keys, printed...)
		return err
	})
	return slices.Collect(slices.Chunk(keys, maxRepairKeys)), err
}
