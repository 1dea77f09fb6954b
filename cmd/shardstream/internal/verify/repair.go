package verify

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// repairDifferences has the differences' rows read again, and marks those that are then gone as repaired.
//
// A row that was written to a target by hand can carry a version that outranks the log's, or an identity that no row
// can have. Such a row outlasts the first round, and only then is it evicted, since users miss an evicted row until it
// has been read again.
func (v *verifier) repairDifferences(ctx context.Context, c *compare.Comparison, found differences) error {
	for _, t := range c.Tables {
		skipContested(t)
	}
	// Recheck removes from the comparison the differences that are gone. Those that outlast it are unmarked again.
	found.setRepaired(c, true)
	for _, evicting := range []bool{false, true} {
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

// skipContested leaves a difference unrepaired if the shards disagree about its tenant. Reading it again could put one
// shard's row in the place of the other's, or remove a misplaced row from the target.
func skipContested(t *compare.Table) {
	contested := t.ContestedKeys()
	for _, view := range t.Views {
		view.Differences = slices.DeleteFunc(view.Differences, func(d *compare.Difference) bool {
			local, parts := schema.SplitIdentity(d.Identity)
			return local == "" && contested[parts[0]]
		})
	}
}

func (v *verifier) repairView(
	ctx context.Context, c *compare.Comparison, t *compare.Table, view *compare.View, evicting bool,
) error {
	if evicting {
		stored := lists.FlatMap(view.Differences, func(d *compare.Difference) []managed.Item { return d.Stored })
		for batch := range slices.Chunk(stored, 1000) {
			if err := view.Auditor.Evict(ctx, batch); err != nil {
				return err
			}
		}
	} else if view.Truncated && len(t.ContestedKeys()) == 0 {
		// Not all of the differences are known.
		for _, shard := range t.Shards {
			_, err := v.QueueBackfill(ctx, shard, schema.Scope{Table: t.Name, Target: view.Target, Keys: t.Keys})
			if err != nil {
				return blame.On("shard "+shard.Name, err)
			}
		}
		return nil
	}
	return c.Reread(ctx, t, view, view.Differences)
}
