package replica

import (
	"context"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// auditor compares the copies of moving rows in one table.
type auditor struct {
	*Replica
	keys  []string
	shape *source.Shape
	table *schema.Table
	// computed names the generated columns, which not every version of Postgres streams.
	computed map[string]bool
}

// Audit opens the rows that the shard holds for other shards. Keys, if any, must include all of theirs.
func (r *Replica) Audit(ctx context.Context, table string, keys []string) (managed.Auditor, error) {
	shape, err := r.inspect(ctx, table)
	if err != nil {
		return nil, err
	}
	a := &auditor{Replica: r, keys: keys, shape: shape, computed: map[string]bool{}}
	for _, c := range shape.Columns {
		a.computed[c.Name] = c.Generated != ""
	}
	a.table, err = shape.Table()
	return a, err
}

// Expect sums the columns' hashes, since shards may have them in different orders.
func (a *auditor) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	if table.IsLocal(row) {
		return managed.Item{}, false
	}
	item := managed.Item{Identity: string(table.AppendIdentity(nil, row))}
	for i, column := range table.Columns {
		if row[i] != nil && !a.computed[column.Name] {
			var digest xxhash.Digest
			digest.ResetWithSeed(xxhash.Sum64String(column.Name))
			_, _ = digest.Write(row[i]) // it cannot fail
			item.Digest += digest.Sum64()
		}
	}
	return item, true
}

func (a *auditor) collect(items *[]managed.Item, tuple schema.Tuple) {
	if item, copied := a.Expect(a.table, a.table.Row(tuple)); copied {
		*items = append(*items, item)
	}
}

func (a *auditor) Scan(ctx context.Context, visit func(managed.Item) error) error {
	scanner := source.Scanner{Shard: a.shard, Keys: a.keys, Holding: source.Copied, MaxRows: 10_000, MaxBytes: 4 << 20, Progress: &source.BackfillProgress{}}
	for !scanner.Done(a.shape) {
		var items []managed.Item
		chunk, err := scanner.Read(ctx, a.shape, nil, func(tuple schema.Tuple) error {
			a.collect(&items, tuple)
			return nil
		})
		if errors.Is(err, source.ErrReadAgain) {
			items, err = nil, retry.Sleep(ctx, 10*time.Millisecond)
		} else if err == nil {
			scanner.Advance(chunk)
		}
		for i := 0; err == nil && i < len(items); i++ {
			err = visit(items[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *auditor) Fetch(ctx context.Context, items []managed.Item) (found []managed.Item, err error) {
	identities := make([]string, len(items))
	for i, item := range items {
		identities[i] = item.Identity
	}
	err = a.shard.FetchRows(ctx, a.shape, a.table, identities, func(tuple schema.Tuple) { a.collect(&found, tuple) })
	return found, err
}

// Evict refuses, since a cutover may have made these the only rows. A copy that differs is made again instead.
func (a *auditor) Evict(context.Context, []managed.Item) error {
	return errors.New("a replica is not repaired row by row: run `shardstream reshard resume` to copy it again")
}
