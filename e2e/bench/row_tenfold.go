package main

import (
	"context"
)

const (
	drainSeconds = "drain s"
	setupSeconds = "setup s"
	tenth        = "a tenth"
)

func tenfoldRows(ctx context.Context, b *bench) (outcome, error) {
	const flat = 1.25
	return b.tenfold(ctx, orders, orders, b.sized(80_000), atMost(flat, peakMemory, tenth))
}

func tenfoldShards(ctx context.Context, b *bench) (outcome, error) {
	return b.tenfold(ctx, overShards(3), overShards(30), b.sized(30_000))
}

func tenfoldTables(ctx context.Context, b *bench) (outcome, error) {
	return b.tenfold(ctx, overTables(30), overTables(300), b.sized(30_000))
}

// tenfold compares the draining of a backlog with that of one ten times as large.
func (b *bench) tenfold(ctx context.Context, small, large workload, changes int, goals ...goal) (outcome, error) {
	// The large one comes first, so that the readers of the small one do not pass through its WAL.
	larger, err := b.newBacklog(ctx, large, 10*changes, b.runs)
	if err != nil {
		return outcome{}, err
	}
	smaller, err := b.newBacklog(ctx, small, changes, b.runs)
	if err != nil {
		return outcome{}, err
	}
	return b.compare(ctx, larger.size()+", beside "+smaller.size(),
		[]contender{larger.timed(ours), smaller.timed(tenth)},
		append(goals, atMost(10, drainSeconds, tenth), atMost(10, setupSeconds, tenth))...)
}

func (l *backlog) timed(name string) contender {
	return contender{name, func(ctx context.Context, round int) (sample, error) {
		l.pipelines[round].isPeer = name != ours
		measured, err := l.capture().run(ctx, round)
		if err != nil {
			return nil, err
		}
		return sample{
			{drainSeconds, float64(l.changes) / measured.value(changeRate)},
			{setupSeconds, l.pipelines[round].setup.Seconds()},
			{peakMemory, measured.value(peakMemory)},
		}, nil
	}}
}

// backlogOverShards compares a backlog that is spread over many shards with one of the same size on a single shard.
// Both clocks start with the process, so they include the start of each shard's session.
func backlogOverShards(ctx context.Context, b *bench) (outcome, error) {
	const single = "one shard"
	changes := b.sized(1_200_000)
	spread, err := b.newBacklog(ctx, overShards(32), changes, b.runs)
	if err != nil {
		return outcome{}, err
	}
	// Its server is another, so that no walsender passes through the other backlog's WAL.
	alone := orders
	alone.firstServer = 32
	whole, err := b.newBacklog(ctx, alone, changes, b.runs)
	if err != nil {
		return outcome{}, err
	}
	whole.countsStart = true
	for _, p := range whole.pipelines {
		p.isPeer = true
	}
	return b.compare(ctx, spread.size(), []contender{spread.capture(), {single, whole.capture().run}},
		atLeast(0.7, changeRate, single))
}
