package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// addCopies makes a view of each other shard's copy of a reference table, to be compared like any target's.
func (c *Comparison) addCopies(t *Table) {
	entry, _ := c.Config.Table(t.Name)
	for _, shard := range t.Copies {
		t.copies = append(t.copies, &View{
			Target: "the copy on " + shard.Name, Name: t.Name,
			Open: func(context.Context, []*schema.Table) (managed.Auditor, error) { return c.openCopy(t, shard), nil },
			finding: &conflict.Finding{
				Kind: conflict.DifferingCopy, Table: t.Name, Shard: shard.Name, Other: t.Shards[0].Name,
				Replicated: entry.Replicate,
			},
		})
	}
}

// reportCopies turns the copies' outcomes into findings. A copy that failed or was busy is added to Views too, so that
// the caller reports it like any other view.
func (t *Table) reportCopies() {
	for _, view := range t.copies {
		if view.finding.Count > 0 {
			view.finding.AtLeast = t.Err != nil || view.Err != nil
			t.Findings = append(t.Findings, *view.finding)
		}
		if view.Err != nil || view.Busy > 0 {
			t.Views = append(t.Views, view)
		}
	}
	t.copies = nil
}

// referenceCopy is the managed.Auditor of a shard's copy of a reference table.
type referenceCopy struct {
	*Comparison
	table *Table
	shard *source.Shard
	// columns are the captured ones that both copies have. A migration adds and renames them shard by shard.
	columns []string
	// unmatched is set if the copies have different keys. lagging is true until a replica is known to have caught up.
	unmatched error
	lagging   bool
}

func (c *Comparison) openCopy(t *Table, shard *source.Shard) *referenceCopy {
	entry, _ := c.Config.Table(t.Name)
	opened := &referenceCopy{Comparison: c, table: t, shard: shard, lagging: entry.Replicate}
	captured, own := c.Catalogues.Relations(t), c.Catalogues[shard.Name][t.Name]
	if len(captured) == 0 || len(own) == 0 {
		return opened
	}
	key := captured[0].PrimaryKey
	lacks := func(name string) bool { return !own[0].Column(name).Captured() }
	renamed := len(key) == len(own[0].PrimaryKey) && slices.ContainsFunc(key, lacks)
	if !renamed && !slices.Equal(key, own[0].PrimaryKey) {
		opened.unmatched = fmt.Errorf("its rows cannot be matched: give it the key that it has on %s, (%s)",
			t.Shards[0].Name, strings.Join(key, ", "))
	}
	opened.columns = slices.DeleteFunc(captured[0].CapturedNames(), lacks)
	return opened
}

func (r *referenceCopy) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	var digest maphash.Hash
	digest.SetSeed(seed)
	for _, name := range r.columns {
		var text []byte
		if i := table.Index(name); i >= 0 {
			text = table.Columns[i].Type.Text(row[i])
		}
		conflict.HashValue(&digest, text)
	}
	return managed.Item{Identity: string(table.AppendIdentity(nil, row)), Digest: digest.Sum64()}, true
}

func (r *referenceCopy) Scan(ctx context.Context, visit func(managed.Item) error) error {
	return r.readAll(ctx, r.shard, r.table, func(read *chunk) (err error) {
		for i := 0; err == nil && i < len(read.rows); i++ {
			item, _ := r.Expect(read.table, read.rows[i])
			err = cmp.Or(r.unmatched, visit(item))
		}
		return err
	})
}

func (r *referenceCopy) Fetch(ctx context.Context, items []managed.Item) (found []managed.Item, err error) {
	if err := r.awaitReplica(ctx); err != nil {
		return nil, err
	}
	identities := lists.Map(items, func(item managed.Item) string { return item.Identity })
	err = r.fetch(ctx, r.shard, r.table.Name, identities, func(table *schema.Table, row schema.Row) {
		item, _ := r.Expect(table, row)
		found = append(found, item)
	})
	return found, err
}

// awaitReplica is CatchUp for a copy that the pipeline writes.
func (r *referenceCopy) awaitReplica(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for r.lagging && !r.AwaitReplica(ctx, r.table.Name, r.table.Shards[0], r.shard) {
		if retry.Sleep(ctx, time.Second) != nil {
			return errors.New("it differs, and is not catching up: see that the reshard role runs, and read its log")
		}
	}
	r.lagging = false
	return nil
}

func (r *referenceCopy) Evict(context.Context, []managed.Item) error {
	return errors.New("a copy of a reference table belongs to the application, and is never repaired")
}
