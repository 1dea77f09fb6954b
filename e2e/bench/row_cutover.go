package main

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/e2e/bench/cutover"
)

func cutoverPause(ctx context.Context, b *bench) (outcome, error) {
	const writesPerSecond, pauseP99, longestPause = 1000, "p99 pause ms", "longest pause ms"
	server, err := b.stack.StartPostgres(ctx, b.newName("moves"), durablePostgres())
	if err != nil {
		return outcome{}, err
	}
	b.later(func(context.Context) { _ = server.Remove() })
	cutovers := max(2, int(100*b.scale))
	moving := contender{ours, func(ctx context.Context, _ int) (sample, error) {
		f, err := cutover.Measure(ctx, cutover.Options{
			Binary: b.binary, Dir: b.dir, Postgres: server, Kafka: b.kafka, Cutovers: cutovers,
			PerSecond: writesPerSecond,
		})
		return sample{
			{pauseP99, milliseconds(f.P99)},
			{longestPause, milliseconds(f.Longest)},
			{"median pause ms", milliseconds(f.MedianPause)},
			{"other tenants' slowest ms", milliseconds(f.LongestBystander)},
			{"slowest ms before the move", milliseconds(f.LongestCalm)},
			{"writes/s", f.PerSecond},
			{"µs an update, unfenced", 1000 * milliseconds(f.Unfenced)},
			{"µs an update, fenced", 1000 * milliseconds(f.Fenced)},
		}, err
	}}
	return b.compare(ctx, fmt.Sprintf("%d cutovers of one tenant under %s writes/s", cutovers, count(writesPerSecond)),
		[]contender{moving}, neverAbove(50, pauseP99), neverAbove(100, longestPause))
}
