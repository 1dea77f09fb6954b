package clickhouse

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/sink"
)

const concurrentViews = 4

// Apply stores each view's work, and then the checkpoints.
func (t *Target) Apply(ctx context.Context, batch *sink.Batch) error {
	if err := t.checkRevisions(ctx, batch.Checkpoints); err != nil {
		return err
	}
	if len(batch.Work) > 0 {
		if err := t.applyWork(ctx, batch.Work); err != nil {
			return err
		}
	}
	return t.writeCheckpoints(ctx, batch.Checkpoints)
}

func (t *Target) applyWork(ctx context.Context, works []*sink.Work) error {
	lettered, err := t.viewsWithLetters(ctx)
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(concurrentViews)
	for _, work := range works {
		g.Go(func() error {
			if err := t.applyView(ctx, work, lettered[work.View.ID()]); err != nil {
				return fmt.Errorf("table %s: %w", work.View.Table, err)
			}
			return nil
		})
	}
	return g.Wait()
}

func (t *Target) applyView(ctx context.Context, work *sink.Work, lettered bool) error {
	p := work.Pack.(*pack)
	if err := t.writePack(ctx, p); err != nil {
		return err
	}
	if lettered = lettered || p.rejected.reasons.rows > 0; lettered {
		if err := t.updateLetters(ctx, p); err != nil {
			return err
		}
	}
	if len(work.Sweeps) == 0 {
		return nil
	}
	return t.sweepView(ctx, work, lettered)
}

func (t *Target) sweepView(ctx context.Context, work *sink.Work, lettered bool) (err error) {
	l := t.knownLayout(work.View) // its key columns never change
	if l == nil {
		if l, err = t.readLayout(ctx, work.View); err != nil {
			return err
		}
	}
	s := mergeSweeps(work.Sweeps)
	keys := list(append(l.identityColumns(), l.placeColumns()...), column.sql)
	if err := t.sweep(ctx, s, storageName(work.View), keys, "true"); err != nil || !lettered {
		return err
	}
	return t.sweep(ctx, s, lettersTable, "view, identity", "view = "+literal(work.View.ID()))
}
