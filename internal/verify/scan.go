package verify

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

const (
	chunkRows     = 10_000
	chunkBytes    = 4 << 20
	shardsAtOnce  = 8
	conflictPause = 50 * time.Millisecond
)

// visitor is given an item of a view, from the shards with sign +1 and from the view with -1, concurrently.
type visitor func(view int, item sink.Item, sign int64)

// scan reads the shards and the views that are picked, once.
func (c *Comparison) scan(ctx context.Context, doing string, picked []int, visit visitor) (rows int64, err error) {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(len(picked) + shardsAtOnce)
	for _, i := range picked {
		g.Go(func() error {
			view, pace := c.Views[i], c.newPace()
			err := view.Auditor.Scan(ctx, func(item sink.Item) error {
				if len(c.Keys) == 0 || slices.Contains(c.Keys, schema.SplitKey(item.Identity)[0]) {
					visit(i, item, -1)
				}
				return pace.count(ctx, 1)
			})
			return blame.On(view.Target, err)
		})
	}
	progress := make([]source.BackfillProgress, len(c.Shards))
	for n, shard := range c.Shards {
		g.Go(func() error {
			return blame.On("shard "+shard.Name, c.scanShard(ctx, doing, shard, &progress[n], picked, visit))
		})
	}
	err = g.Wait()
	for _, p := range progress {
		rows += p.Rows
	}
	return rows, err
}

func (c *Comparison) scanShard(ctx context.Context, doing string, shard *source.Shard, progress *source.BackfillProgress, picked []int, visit visitor) error {
	scanner := source.Scanner{Shard: shard, Keys: c.Keys, MaxRows: chunkRows, MaxBytes: chunkBytes, Progress: progress}
	if c.RowsPerSecond > 0 {
		scanner.MaxRows = min(chunkRows, max(1, c.RowsPerSecond/4))
	}
	var shape *source.Shape
	var table *schema.Table
	var rows []schema.Row
	for pace := c.newPace(); shape == nil || !scanner.Done(shape); {
		var err error
		if shape == nil {
			if shape, table, err = c.shape(ctx, shard); err != nil {
				return err
			}
			continue
		}
		// Rows are held until their chunk is known to count, and so that no digest is computed inside the transaction.
		rows = rows[:0]
		chunk, err := scanner.Read(ctx, shape, nil, func(tuple schema.Tuple) error {
			if c.counts(shard, table, tuple) {
				rows = append(rows, table.Row(tuple))
			}
			return nil
		})
		if errors.Is(err, source.ErrShapeChanged) {
			shape = nil
		}
		if shape == nil || errors.Is(err, source.ErrReadAgain) {
			err, rows, chunk = retry.Sleep(ctx, conflictPause), nil, source.Chunk{}
		} else if err == nil {
			scanner.Advance(chunk)
		}
		for _, row := range rows {
			for _, i := range picked {
				if item, held := c.Views[i].Auditor.Expect(table, row); held {
					visit(i, item, +1)
				}
			}
		}
		c.report(doing, progress.Fraction())
		if err := errors.Join(err, pace.count(ctx, chunk.Rows)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Comparison) counts(shard *source.Shard, table *schema.Table, tuple schema.Tuple) bool {
	return c.Counts == nil || c.Counts(shard.Name, table.RecordKey(tuple))
}

func (c *Comparison) shape(ctx context.Context, shard *source.Shard) (*source.Shape, *schema.Table, error) {
	shape, err := shard.CapturedShape(ctx, c.Config, c.Table)
	if err != nil {
		return nil, nil, err
	}
	table, err := shape.Table()
	return shape, table, err
}

// pace holds one reader to the comparison's rate.
type pace struct {
	limiter *rate.Limiter
	owed    int
}

func (c *Comparison) newPace() *pace {
	if c.RowsPerSecond <= 0 {
		return &pace{}
	}
	return &pace{limiter: rate.NewLimiter(rate.Limit(c.RowsPerSecond), max(1, c.RowsPerSecond/10))}
}

func (p *pace) count(ctx context.Context, rows int) error {
	for p.owed += rows; p.limiter != nil && p.owed >= p.limiter.Burst(); p.owed -= p.limiter.Burst() {
		if err := retry.Sleep(ctx, p.limiter.ReserveN(time.Now(), p.limiter.Burst()).Delay()); err != nil {
			return err
		}
	}
	return nil
}
