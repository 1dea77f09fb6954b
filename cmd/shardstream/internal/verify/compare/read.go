package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	chunkRows  = 10_000
	chunkBytes = 4 << 20
	fetchBatch = 1000
	// lockTimeout keeps a table that stays locked from blocking the comparison of the others.
	lockTimeout = 15 * time.Second
)

func (r relation) locked() error {
	return fmt.Errorf("%s could not be read for %s: end the transaction that has locked it",
		r.shape.Label(), lockTimeout)
}

// chunk is some rows of a relation. done is the fraction of the shard's part of the table that has been read.
type chunk struct {
	relation
	rows []schema.Row
	done float64
	// values and data hold the rows, and are used again for the next chunk.
	values [][]byte
	data   []byte
}

func (c *chunk) add(tuple schema.Tuple) error {
	start := len(c.values)
	c.values = append(c.values, tuple...)
	row := schema.Row(c.values[start:len(c.values):len(c.values)])
	c.rows, c.data = append(c.rows, row), c.table.FillRow(row, c.data, tuple)
	return nil
}

// readAll visits a table's rows on one shard, outside any transaction. A chunk is valid until visit returns.
func (c *Comparison) readAll(ctx context.Context, shard *source.Shard, t *Table, visit func(*chunk) error) error {
	shapes, throttle := c.Catalogues[shard.Name][t.Name], c.newThrottle("shard "+shard.Name)
	var read chunk
	for n, shape := range shapes {
		scanner := c.newScanner(shard, t.Keys)
		err := c.readCurrent(ctx, shard, shape, func(r relation) (err error) {
			read.relation = r
			for err == nil && !scanner.Done(r.shape) {
				if err := read.next(ctx, scanner); err != nil {
					return err
				}
				read.done = (float64(n) + scanner.Cursor.Fraction()) / float64(len(shapes))
				err = errors.Join(visit(&read), throttle.count(ctx, len(read.rows)))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Comparison) newScanner(shard *source.Shard, keys []string) *source.Scanner {
	scanner := &source.Scanner{
		Shard: shard, Keys: keys, MaxRows: chunkRows, MaxBytes: chunkBytes, Cursor: &source.ScanCursor{},
	}
	if c.Placement != nil {
		scanner.Holding = source.Stored // the fence would hide a misplaced row
	}
	if c.RowsPerSecond > 0 {
		scanner.MaxRows = min(chunkRows, max(1, c.RowsPerSecond/4))
	}
	return scanner
}

// next replaces the chunk's rows with the scanner's next ones.
func (c *chunk) next(ctx context.Context, scanner *source.Scanner) error {
	for started := time.Now(); time.Since(started) < lockTimeout; {
		c.rows, c.values, c.data = c.rows[:0], c.values[:0], c.data[:0]
		read, err := scanner.Read(ctx, c.shape, nil, c.add)
		if err == nil {
			scanner.Advance(read)
		}
		if !errors.Is(err, source.ErrReadAgain) {
			return err
		}
		if err := retry.Sleep(ctx, rereadPause); err != nil {
			return err
		}
	}
	return c.locked()
}

// fetch visits the rows that a shard has with some identities. It may visit a row twice.
func (c *Comparison) fetch(
	ctx context.Context, shard *source.Shard, table string, identities []string, visit func(*schema.Table, schema.Row),
) error {
	if len(identities) == 0 {
		return nil
	}
	shapes := c.Catalogues[shard.Name][table]
	byTenant := map[string][]string{"": identities}
	if len(shapes) > 0 && shapes[0].Tenant() != "" {
		for _, identity := range identities {
			if tenant := schema.SplitKey(identity)[0]; tenant != "" {
				byTenant[tenant] = append(byTenant[tenant], identity)
			}
		}
	}
	for _, shape := range shapes {
		wanted := byTenant[shape.Tenant()]
		if len(wanted) == 0 {
			continue
		}
		err := c.readCurrent(ctx, shard, shape, func(r relation) error {
			return pg.InBatches(wanted, fetchBatch, func(batch []string) error { return r.fetch(ctx, batch, visit) })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r relation) fetch(ctx context.Context, identities []string, visit func(*schema.Table, schema.Row)) error {
	limited, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	err := r.shard.FetchRows(limited, r.shape, r.table, identities, func(tuple schema.Tuple) {
		visit(r.table, r.table.Row(tuple))
	})
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return r.locked()
	}
	return err
}

// selects tells whether an identity is among those that the table's Keys narrow it to.
func (t *Table) selects(identity string) bool {
	return len(t.Keys) == 0 || !schema.IsLocalKey(identity) && slices.Contains(t.Keys, schema.SplitKey(identity)[0])
}
