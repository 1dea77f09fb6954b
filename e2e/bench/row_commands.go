package main

import (
	"context"
	"fmt"
	"time"
)

func commands(ctx context.Context, b *bench) (outcome, error) {
	const shards = 2
	rows := b.sized(100_000)
	f, err := b.newFilledFleet(ctx, overShards(shards), rows)
	if err != nil {
		return outcome{}, err
	}
	lifetime := contender{ours, func(ctx context.Context, round int) (sample, error) {
		p, err := b.newPipeline(ctx, f, f.emailIndex())
		if err != nil {
			return nil, err
		}
		return p.timeCommands(ctx, round, rows)
	}}
	return b.compare(ctx, fmt.Sprintf("%s orders on %d shards, with an index", count(rows), shards),
		[]contender{lifetime})
}

func (p *pipeline) timeCommands(ctx context.Context, round, rows int) (sample, error) {
	var running *process
	command := func(args ...string) func() error {
		return func() error {
			_, err := p.command(ctx, args...)
			return err
		}
	}
	measured := sample{{"setup ms", milliseconds(p.setup)}}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"start-up", func() (err error) {
			if running, err = p.startMeasured(round); err != nil {
				return err
			}
			if _, err := running.address(ctx); err != nil {
				return err
			}
			return p.fleet.awaitReader(ctx, p.slotPattern())
		}},
		{"first load", command("wait")},
		{"wait", command("wait")},
		{"status", command("status")},
		{"verify", command("verify")},
		{"rebuild gsi", command("rebuild", "gsi")},
		{"shutdown", func() error { return running.stop(ctx) }},
	} {
		started := time.Now()
		if err := step.do(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
		measured = append(measured, reading{step.name + " ms", milliseconds(time.Since(started))})
	}
	return measured, p.requireEntries(ctx, rows)
}
