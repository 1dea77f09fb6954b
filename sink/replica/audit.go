package replica

import (
	"context"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// auditor lets verify read the shard's copies of one table's moving rows.
type auditor struct {
	*Replica
	keys []string
	// shape and table describe the table on the replica's own shard.
	shape *source.Shape
	table *schema.Table
	// compared caches storedColumns for the shapes of the copies and of their originals.
	compared managed.Bindings[[]int]
}

// Audit opens the rows of a table that the shard holds as copies for other shards.
// If keys is not empty, it must list the shard keys of all those rows.
func (r *Replica) Audit(ctx context.Context, table string, keys []string) (managed.Auditor, error) {
	shape, err := r.inspect(ctx, table)
	if err != nil {
		return nil, err
	}
	own, err := shape.Table()
	return &auditor{Replica: r, keys: keys, shape: shape, table: own}, err
}

// Expect digests every stored column of every row that can move. See projectAll for why it may leave nothing out.
// The digest is a sum of the columns' hashes, since shards may have the columns in different orders.
func (a *auditor) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	if table.IsLocal(row) {
		return managed.Item{}, false
	}
	item := managed.Item{Identity: string(table.AppendIdentity(nil, row))}
	columns, _ := a.compared.Get(sink.View{}, table, func() ([]int, error) {
		return storedColumns(table, a.shape), nil
	})
	for _, i := range columns {
		if row[i] != nil {
			var digest xxhash.Digest
			digest.ResetWithSeed(xxhash.Sum64String(table.Columns[i].Name))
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
	scanner := source.Scanner{
		Shard: a.shard, Keys: a.keys, Holding: source.Copied, MaxRows: 10_000, MaxBytes: 4 << 20,
		Cursor: &source.ScanCursor{},
	}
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
	identities := lists.Map(items, func(item managed.Item) string { return item.Identity })
	err = a.shard.FetchRows(ctx, a.shape, a.table, identities, func(tuple schema.Tuple) { a.collect(&found, tuple) })
	return found, err
}

// Evict refuses, since after a cutover these may be the only rows. The move repeats a copy that differs.
func (a *auditor) Evict(context.Context, []managed.Item) error {
	return errors.New("a replica is not repaired row by row: run `shardstream reshard resume` to copy it again")
}
