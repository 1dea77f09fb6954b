package replica

import (
	"context"
	"errors"
	"hash/maphash"
	"time"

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
	compared managed.Bindings[[]comparedColumn]
}

// comparedColumn is a position in a row, with a hash of the column's name.
type comparedColumn struct {
	position int
	name     uint64
}

var digestSeed = maphash.MakeSeed()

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
	columns, _ := a.compared.Get(sink.View{}, table, func() ([]comparedColumn, error) {
		return lists.Map(storedColumns(table, a.shape), func(i int) comparedColumn {
			return comparedColumn{i, maphash.String(digestSeed, table.Columns[i].Name)}
		}), nil
	})
	for _, c := range columns {
		if value := row[c.position]; value != nil {
			item.Digest += maphash.Comparable(digestSeed, [2]uint64{c.name, maphash.Bytes(digestSeed, value)})
		}
	}
	return item, true
}

// collector gathers the items of the replica's own rows, and reuses one row's memory for that.
type collector struct {
	*auditor
	items []managed.Item
	row   schema.Row
	data  []byte
}

func (c *collector) add(tuple schema.Tuple) {
	c.row = append(c.row[:0], tuple...)
	c.data = c.table.FillRow(c.row, c.data[:0], tuple)
	if item, copied := c.Expect(c.table, c.row); copied {
		c.items = append(c.items, item)
	}
}

func (a *auditor) Scan(ctx context.Context, visit func(managed.Item) error) error {
	scanner := source.Scanner{
		Shard: a.shard, Keys: a.keys, Holding: source.Copied, MaxRows: 10_000, MaxBytes: 4 << 20,
		Cursor: &source.ScanCursor{},
	}
	for read := (&collector{auditor: a}); !scanner.Done(a.shape); read.items = read.items[:0] {
		chunk, err := scanner.Read(ctx, a.shape, nil, func(tuple schema.Tuple) error {
			read.add(tuple)
			return nil
		})
		if errors.Is(err, source.ErrReadAgain) {
			read.items, err = nil, retry.Sleep(ctx, 10*time.Millisecond)
		} else if err == nil {
			scanner.Advance(chunk)
		}
		for i := 0; err == nil && i < len(read.items); i++ {
			err = visit(read.items[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *auditor) Fetch(ctx context.Context, items []managed.Item) ([]managed.Item, error) {
	identities := lists.Map(items, func(item managed.Item) string { return item.Identity })
	found := &collector{auditor: a}
	err := a.shard.FetchRows(ctx, a.shape, a.table, identities, found.add)
	return found.items, err
}

// Evict refuses, since after a cutover these may be the only rows. The move repeats a copy that differs.
func (a *auditor) Evict(context.Context, []managed.Item) error {
	return errors.New("a replica is not repaired row by row: run `shardstream reshard resume` to copy it again")
}
