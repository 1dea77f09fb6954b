package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// resetJump puts the revision of a reset checkpoint above any that a consumer with the old one could still store, so
// that such a consumer is fenced.
const resetJump = 1 << 20

// Rebuild fills a new generation of a target's views beside the old one, and swaps them.
// what is a kind of target, or the name of one index. After an interruption, running it again does the rest.
//
// Both generations are fed by the running consumer under one checkpoint, so at the swap the new one
// is exactly as fresh as the old.
func Rebuild(ctx context.Context, p *pipeline.Pipeline, what string, tables []string, report pipeline.Reporter) error {
	kind, _, _ := strings.Cut(what, ".")
	_, isIndex := p.Config.GSI.Indexes[what]
	oneIndex := isIndex && !slices.Contains(pipeline.KindNames(), what)
	if oneIndex {
		kind = store.Kind.Name
	}
	selection, err := p.Resolve(ctx, pipeline.Selection{Target: kind, Tables: tables})
	if err != nil {
		return err
	}
	targets := p.TargetsNamed(kind)
	selected := func(table string) bool { return slices.Contains(selection.Tables, table) }
	building, skipped, err := startRebuild(ctx, p, targets, func(view sink.View) bool {
		return slices.ContainsFunc(view.AllTables(), selected) && (!oneIndex || view.Name == what)
	})
	if err != nil {
		return err
	}
	isNew := func(view sink.View) bool { return building[view.Name] == view.Generation }
	paused, err := p.WaitFor(ctx, pipeline.Awaited{Target: kind, Tables: selection.Tables, Views: isNew}, report)
	if err != nil {
		return err
	}
	maps.Copy(skipped, paused)
	defer setup.LockViews(ctx, p)()
	err = setup.Swap(ctx, targets, func(view sink.View) bool {
		return isNew(view) &&
			!slices.ContainsFunc(view.AllTables(), func(table string) bool { return skipped[table] != "" })
	})
	if err == nil && len(skipped) > 0 {
		return fmt.Errorf("all but these tables were rebuilt: %w", skipped)
	}
	return err
}

// startRebuild runs setup, and then creates the next generation of the picked views. It gives that generation by
// the views' names, and the tables whose views were picked and cannot be rebuilt now.
func startRebuild(
	ctx context.Context, p *pipeline.Pipeline, targets []managed.Target, picks func(sink.View) bool,
) (building map[string]int, skipped pipeline.Paused, err error) {
	defer setup.LockViews(ctx, p)()
	plan := setup.NewPlanForRebuild(ctx, p)
	if err := plan.Apply(ctx, pipeline.Unreported); err != nil {
		return nil, nil, err
	}
	for _, target := range targets {
		if err := freezeLost(ctx, p, target, plan.Shapes); err != nil {
			return nil, nil, blame.On(target.Name(), err)
		}
	}
	skipped = pipeline.Paused{}
	building, err = setup.CreateGeneration(ctx, targets, plan.Shapes, setup.GenerationRequest{
		Picks: picks,
		Skip: func(view sink.View, refusal error) {
			if cause := cmp.Or(refusal, plan.Unusable[view.Table]); cause != nil {
				skipped[view.Table] = cause.Error()
			}
		},
	})
	return building, skipped, err
}

// freezeLost freezes the views that would keep the consumer from going on: all of them if Kafka has lost records that
// the target needs, and otherwise any whose table is unusable. A frozen view takes no more changes. It goes on
// serving, marked incomplete, until the swap.
func freezeLost(ctx context.Context, p *pipeline.Pipeline, target managed.Target, shapes pipeline.Shapes) error {
	views, checkpoints, err := pipeline.ReadTarget(ctx, target)
	if err != nil {
		return err
	}
	_, err = p.Backlog(ctx, target, checkpoints)
	logLost := errors.Is(err, sink.ErrLogLost)
	if err != nil && !logLost {
		return err
	}
	for _, view := range views {
		known := shapes[view.Table]
		if !view.Frozen && (logLost || len(known) > 0 && isUnusable(ctx, target, view, known)) {
			view.Frozen = true
			if err := managed.Run(ctx, target.Update(view)); err != nil {
				return err
			}
		}
	}
	if !logLost {
		return nil
	}
	return restartAtEnd(ctx, p, target)
}

// isUnusable goes by the target's own verdict alone. Any other error may pass, and must not freeze a healthy view.
func isUnusable(ctx context.Context, target managed.Target, view sink.View, shapes []*schema.Table) bool {
	_, err := target.Audit(ctx, view, view.Selection.Shapes(shapes))
	return errors.Is(err, managed.ErrUnusable)
}

// restartAtEnd resets a target's checkpoints to the end of the topic.
func restartAtEnd(ctx context.Context, p *pipeline.Pipeline, target sink.Target) error {
	stored, err := target.Checkpoints(ctx)
	if err != nil {
		return err
	}
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	if err != nil {
		return err
	}
	var batch sink.Batch
	for _, old := range stored {
		var next int64
		if old.Partition < len(spans) {
			next = spans[old.Partition].Next
		}
		batch.Checkpoints = append(batch.Checkpoints, sink.Checkpoint{
			Partition: old.Partition, Revision: old.Revision + resetJump, Ledger: checkpoint.New(next).JSON(),
		})
	}
	return target.Apply(ctx, &batch)
}
