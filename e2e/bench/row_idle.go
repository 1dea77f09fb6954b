package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
)

func idle(ctx context.Context, b *bench) (outcome, error) {
	const shards, share = 32, "% of a core"
	f, err := b.newFleet(ctx, overShards(shards))
	if err != nil {
		return outcome{}, err
	}
	p, running, err := b.livePipeline(ctx, f, 0)
	if err != nil {
		return outcome{}, err
	}
	length := b.lasting(3 * time.Second)
	resting := contender{ours, func(ctx context.Context, _ int) (sample, error) {
		m := startMeter(account{share, running.account().roots},
			account{"Postgres " + share, postgresAccount(append(f.shards, f.store)...).roots},
			account{"Kafka " + share, b.kafkaAccount().roots})
		if err := retry.Sleep(ctx, length); err != nil {
			return nil, err
		}
		cost := m.read()
		for i := range cost.cpu {
			cost.cpu[i].value *= 100 / cost.elapsed.Seconds()
		}
		return withPeak(cost.cpu, running.pid())
	}}
	measured, err := b.compare(ctx, fmt.Sprintf("%d shards and an index, all roles, for %s", shards, length),
		[]contender{resting}, atMost(5, share, ""))
	if err != nil {
		return outcome{}, err
	}
	// A pipeline that had stopped working would be idle too.
	if err := f.load(ctx, bulkRows); err != nil {
		return outcome{}, err
	}
	if err := p.wait(ctx); err != nil {
		return outcome{}, running.explain(err)
	}
	return measured, p.requireEntries(ctx, bulkRows)
}
