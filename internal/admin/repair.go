package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/verify"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// maxRepairKeys keeps a backfill's begin record small. With more keys, the whole table is as quick.
const maxRepairKeys = 1000

// repairDifferences backfills the differences' shard keys, and marks those that are then gone as repaired.
//
// What was written by hand can carry a version or source that a backfill neither replaces nor sweeps. So extra
// rows are evicted first, and changed ones if a backfill alone fails: until the next, they are missing.
func (v *verifier) repairDifferences(ctx context.Context, c *verify.Comparison, found differences) error {
	for _, t := range c.Tables {
		withhold(t)
	}
	for d := range standing(c) {
		found[d].Repaired = true
	}
	for _, evicting := range [][]verify.Kind{{verify.Extra}, {verify.Extra, verify.Changed}} {
		err := verify.Each(ctx, c.Tables, func(ctx context.Context, t *verify.Table) error {
			for _, view := range t.Views {
				if view.Err == nil && len(view.Differences) > 0 {
					view.Err = v.repairView(ctx, c, t, view, evicting)
				}
			}
			return nil
		})
		if err == nil {
			err = verify.Recheck(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	for d := range standing(c) {
		found[d].Repaired = false
	}
	return nil
}

func standing(c *verify.Comparison) map[*verify.Difference]bool {
	all := map[*verify.Difference]bool{}
	for _, t := range c.Tables {
		for _, view := range t.Views {
			for _, d := range view.Differences {
				all[d] = true
			}
		}
	}
	return all
}

// withhold keeps the differences from repair whose backfill would cover a row in conflict. It would put one shard's
// row in the place of the other's, or sweep a misplaced row out of the targets.
func withhold(t *verify.Table) {
	contested := t.ContestedKeys()
	for _, view := range t.Views {
		view.Differences = slices.DeleteFunc(view.Differences, func(d *verify.Difference) bool {
			local, parts := schema.SplitIdentity(d.Identity)
			return len(contested) > 0 && (local != "" || contested[parts[0]])
		})
	}
}

func (v *verifier) repairView(
	ctx context.Context, c *verify.Comparison, t *verify.Table, view *verify.View, evicting []verify.Kind,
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
			_, err = v.queue(ctx, shard, schema.Scope{Table: t.Name, Target: view.Target, Keys: scopes[i]})
		}
		if err != nil {
			return blame.On("shard "+shard.Name, err)
		}
	}
	return nil
}

// repairScopes gives the keys of each backfill that a shard has to run for a view. None stands for the whole table.
// An extra row's key is covered on every shard that could have it, in case one has gained the row since.
func repairScopes(
	ctx context.Context, shard *source.Shard, relations []*source.Shape, t *verify.Table, view *verify.View,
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
	// An identity that was put in a view by hand need not be a value of the key's type.
	var keys []string
	err := pg.InBatches(slices.Collect(maps.Keys(found)), maxRepairKeys, func(batch []string) error {
		printed, err := shard.PrintKeys(ctx, relations[0], batch)
		keys = append(keys, printed...)
		return err
	})
	return slices.Collect(slices.Chunk(keys, maxRepairKeys)), err
}
