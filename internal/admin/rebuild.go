package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// resetJump puts a reset checkpoint above any that a stale writer could still store.
const resetJump = 1 << 20

// Rebuild fills a new generation of a target's views beside the old one, and swaps them.
// what is a target, or the name of one index. After an interruption, running it again goes on where it was.
//
// Both generations are fed by the running consumer under one checkpoint, so at the swap the new one
// is exactly as fresh as the old.
func (p *Pipeline) Rebuild(ctx context.Context, what string, tables []string, progress Progress) error {
	family, _, _ := strings.Cut(what, ".")
	_, oneIndex := p.Config.GSI.Indexes[what]
	if oneIndex = oneIndex && !slices.Contains([]string{"gsi", "search", "analytics"}, what); oneIndex {
		family = "gsi"
	}
	selection, err := p.Resolve(ctx, Selection{Target: family, Tables: tables})
	if err != nil {
		return err
	}
	targets, _ := p.TargetsNamed(family) // Resolve has checked it
	picked := func(view sink.View) bool {
		return slices.Contains(selection.Tables, view.Table) && (!oneIndex || view.Name == what)
	}
	building, skipped, err := p.startRebuild(ctx, targets, picked)
	if err != nil {
		return err
	}
	isNew := func(view sink.View) bool { return building[view.Nonce] }
	err = p.WaitFor(ctx, Awaited{Targets: targets, Tables: selection.Tables, Views: isNew}, progress)
	paused, some := errors.AsType[Paused](err)
	if err != nil && !some {
		return err
	}
	maps.Copy(skipped, paused)
	defer p.Exclusively(ctx)()
	if err := swap(ctx, targets, func(view sink.View) bool { return isNew(view) && skipped[view.Table] == "" }); err != nil {
		return err
	}
	if len(skipped) > 0 {
		return fmt.Errorf("all but these tables were rebuilt: %w", skipped)
	}
	return nil
}

// startRebuild gives the nonces of the new views, and the tables whose views were picked and cannot be rebuilt now.
func (p *Pipeline) startRebuild(
	ctx context.Context, targets []managed.Target, picked func(sink.View) bool,
) (building map[string]bool, skipped Paused, err error) {
	defer p.Exclusively(ctx)()
	plan := p.plan(ctx, true)
	if err := plan.Apply(ctx, func() {}); err != nil {
		return nil, nil, err
	}
	for _, target := range targets {
		if err := p.freezeLost(ctx, target, plan.shapes); err != nil {
			return nil, nil, blame.On(target.Name(), err)
		}
	}
	skipped = Paused{}
	building, err = createGeneration(ctx, targets, plan.shapes, generationRequest{
		picked: picked,
		skip: func(view sink.View, cause error) {
			if cause = cmp.Or(cause, plan.unsure[view.Table]); cause != nil {
				skipped[view.Table] = cause.Error()
			}
		},
	})
	return building, skipped, err
}

// freezeLost stops feeding the views that the consumer could not get past: all of them if the log is lost,
// and any whose data is gone. They go on serving, marked incomplete, until the swap.
func (p *Pipeline) freezeLost(ctx context.Context, target managed.Target, shapes map[string][]*schema.Table) error {
	views, standing, err := readTarget(ctx, target)
	if err != nil {
		return err
	}
	_, err = p.backlog(ctx, target, standing)
	logLost := errors.Is(err, sink.ErrLogLost)
	if err != nil && !logLost {
		return err
	}
	for _, view := range views {
		known := shapes[view.Table]
		if !view.Frozen && (logLost || len(known) > 0 && !readable(ctx, target, view, known)) {
			view.Frozen = true
			if err := managed.Run(ctx, target.Update(view)); err != nil {
				return err
			}
		}
	}
	if !logLost {
		return nil
	}
	return p.restartAtEnd(ctx, target)
}

func readable(ctx context.Context, target managed.Target, view sink.View, shapes []*schema.Table) bool {
	enough := errors.New("one item is enough")
	return retry.For(ctx, time.Second, func() error {
		auditor, err := target.Audit(ctx, view, shapes)
		if err == nil {
			err = auditor.Scan(ctx, func(managed.Item) error { return enough })
		}
		if errors.Is(err, enough) {
			return nil
		}
		return err
	}) == nil
}

func (p *Pipeline) restartAtEnd(ctx context.Context, target sink.Target) error {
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
		batch.Checkpoints = append(batch.Checkpoints,
			sink.Checkpoint{Partition: old.Partition, Revision: old.Revision + resetJump, Ledger: checkpoint.New(next).JSON()})
	}
	return target.Apply(ctx, &batch)
}
