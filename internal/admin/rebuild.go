package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

const (
	// swapGrace lets the queries that began on the old generation finish.
	swapGrace = time.Second
	// resetJump puts a reset checkpoint above any that a stale writer could still store.
	resetJump = 1 << 20
)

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
	selection, err := p.Resolve(Selection{Target: family, Tables: tables})
	if err != nil {
		return err
	}
	targets, _ := p.TargetsNamed(family) // Resolve has checked it
	picked := func(view sink.View) bool {
		return slices.Contains(selection.Tables, view.Table) && (!oneIndex || view.Name == what)
	}
	plan := p.plan(ctx, true)
	if err := plan.Apply(ctx, func() {}); err != nil {
		return err
	}
	for _, target := range targets {
		if err := p.freezeLost(ctx, target, plan.shapes); err != nil {
			return blame.On(target.Name(), err)
		}
	}
	building, err := createGeneration(ctx, targets, plan.shapes, picked)
	if err != nil {
		return err
	}
	isNew := func(view sink.View) bool { return building[view.Nonce] }
	if err := p.WaitFor(ctx, targets, isNew, progress); err != nil {
		return err
	}
	return p.swap(ctx, targets, isNew)
}

// freezeLost stops feeding the views that the consumer could not get past: all of them if the log is lost,
// and any whose data is gone. They go on serving, marked incomplete, until the swap.
func (p *Pipeline) freezeLost(ctx context.Context, target sink.Managed, shapes map[string][]*schema.Table) error {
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
		if !view.Frozen && (logLost || !readable(ctx, target, view, shapes[view.Table])) {
			view.Frozen = true
			if err := sink.Run(ctx, target.Update(view)); err != nil {
				return err
			}
		}
	}
	if !logLost {
		return nil
	}
	return p.restartAtEnd(ctx, target)
}

func readable(ctx context.Context, target sink.Managed, view sink.View, shapes []*schema.Table) bool {
	enough := errors.New("one item is enough")
	return retry.For(ctx, time.Second, func() error {
		auditor, err := target.Audit(ctx, view, shapes)
		if err == nil {
			err = auditor.Scan(ctx, func(sink.Item) error { return enough })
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
			sink.Checkpoint{Partition: old.Partition, Revision: old.Revision + resetJump, Ledger: sink.NewLedger(next).JSON()})
	}
	return target.Apply(ctx, &batch)
}

// createGeneration gives the nonces of the new views: those picked, and any that are frozen.
func createGeneration(ctx context.Context, targets []sink.Managed, shapes map[string][]*schema.Table, picked func(sink.View) bool) (map[string]bool, error) {
	plans := survey(ctx, targets, shapes)
	serving, frozen, building := servingGenerations(plans), map[string]bool{}, map[string]bool{}
	for _, plan := range plans {
		for _, view := range plan.recorded {
			frozen[view.Name] = frozen[view.Name] || view.Frozen
		}
	}
	var all Plan
	for _, plan := range plans {
		for _, view := range plan.wanted {
			if picked(view) || frozen[view.Name] {
				building[plan.ensure(view, serving[viewKey{kind(plan.target), view.Name}]+1, shapes[view.Table]).Nonce] = true
			}
		}
		all.Servers = append(all.Servers, plan.ServerPlan)
	}
	return building, all.Apply(ctx, func() {})
}

func (p *Pipeline) swap(ctx context.Context, targets []sink.Managed, isNew func(sink.View) bool) error {
	generation, recorded := map[string]int{}, make([][]sink.View, len(targets))
	for i, target := range targets {
		var err error
		if recorded[i], err = target.Views(ctx); err != nil {
			return blame.On(target.Name(), err)
		}
		for _, view := range recorded[i] {
			if view.Serving = true; isNew(view) {
				generation[view.Name] = view.Generation
				if err := sink.Run(ctx, target.Update(view)); err != nil {
					return blame.On(target.Name(), err)
				}
			}
		}
	}
	if err := retry.Sleep(ctx, swapGrace); err != nil {
		return err
	}
	for i, target := range targets {
		for _, view := range recorded[i] {
			if view.Serving = false; view.Generation < generation[view.Name] {
				if err := sink.Run(ctx, target.Drop(view)); err != nil {
					return blame.On(target.Name(), err)
				}
			}
		}
	}
	return nil
}
