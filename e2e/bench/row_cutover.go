package main

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/bench/cutover"
)

func cutoverPause(ctx context.Context, b *bench) (outcome, error) {
	const writesPerSecond, pauseP99, longestPause = 1000, "p99 pause ms", "longest pause ms"
	const fenceRatio = "an update, fenced over unfenced"
	options := durablePostgres()
	options.Settings["min_wal_size"] = "4GB"
	server, err := b.stack.StartPostgres(ctx, b.newName("moves"), options)
	if err != nil {
		return outcome{}, err
	}
	b.later(func(context.Context) { _ = server.Remove() })
	cutovers := max(2, int(100*b.scale))
	moving := contender{ours, func(ctx context.Context, _ int) (sample, error) {
		if err := recycleWAL(ctx, server, 4+cutovers/2); err != nil {
			return nil, err
		}
		f, err := cutover.Measure(ctx, cutover.Options{
			Binary: b.binary, Dir: b.dir, Postgres: server, Kafka: b.kafka, Cutovers: cutovers,
			PerSecond: writesPerSecond,
		})
		return sample{
			{pauseP99, milliseconds(f.P99)},
			{longestPause, milliseconds(f.Longest)},
			{"median pause ms", milliseconds(f.MedianPause)},
			{"other tenants' slowest ms", milliseconds(f.LongestBystander)},
			{"slowest ms with no cutover", milliseconds(f.LongestCalm)},
			{"writes/s", f.PerSecond},
			{"µs an update, unfenced", 1000 * milliseconds(f.Small.Unfenced)},
			{"µs an update, fenced", 1000 * milliseconds(f.Small.Fenced)},
			{fenceRatio, f.Small.Ratio()},
			{"the same for a key that is hashed", f.Large.Ratio()},
		}, err
	}}
	return b.compare(ctx, fmt.Sprintf("%d cutovers of one tenant under %s writes/s", cutovers, count(writesPerSecond)),
		[]contender{moving}, atMost(25, pauseP99, ""), neverAbove(100, longestPause), atMost(1.25, fenceRatio, ""))
}

// recycleWAL leaves a new server with spare WAL segments, as one has that has been through checkpoints. Otherwise a
// commit has to fill each next segment with zeros, and all others wait for that, in a cutover or not.
func recycleWAL(ctx context.Context, server *stack.Postgres, segments int) error {
	for range segments {
		if err := server.Exec(ctx, "SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()"); err != nil {
			return err
		}
	}
	return server.Exec(ctx, "CHECKPOINT")
}
