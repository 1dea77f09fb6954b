package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
)

const (
	coreShare = "% of a core"
	storeWAL  = "store's WAL, MB a day"
	// idleTarget is the share of a core that idleShards may take.
	idleShards, idleTarget = 32, 2.0
	idleTime               = 10 * time.Second
	// settleTime lets the work that follows a start come to an end.
	settleTime = 5 * time.Second
)

// idleShares waits, and gives the percentage of a core that each account has used meanwhile.
func idleShares(ctx context.Context, length time.Duration, accounts ...account) (sample, error) {
	m := startMeter(accounts...)
	if err := retry.Sleep(ctx, length); err != nil {
		return nil, err
	}
	cost := m.read()
	for i := range cost.cpu {
		cost.cpu[i].value *= 100 / cost.elapsed.Seconds()
	}
	return cost.cpu, nil
}

// requireStillWorking follows a measurement of idling. A pipeline that had stopped working would be idle too.
func (p *pipeline) requireStillWorking(ctx context.Context) error {
	if err := p.fleet.load(ctx, bulkRows); err != nil {
		return err
	}
	if err := p.wait(ctx); err != nil {
		return err
	}
	return p.requireEntries(ctx, bulkRows)
}

// idling runs a new pipeline with every role on a new fleet, and measures it at rest.
func (b *bench) idling(name string, w workload, target func(*fleet) object) contender {
	return contender{name, func(ctx context.Context, round int) (sample, error) {
		f, err := b.newFleet(ctx, w)
		if err != nil {
			return nil, err
		}
		p, err := b.newPipeline(ctx, f, target(f))
		if err != nil {
			return nil, err
		}
		p.isPeer = name != ours
		running, err := p.startMeasured(round)
		if err != nil {
			return nil, err
		}
		measured, err := p.measureRest(ctx, running)
		if err == nil {
			err = p.requireStillWorking(ctx)
		}
		return measured, running.explain(err)
	}}
}

func (p *pipeline) measureRest(ctx context.Context, running *process) (sample, error) {
	const walSQL = "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8"
	if err := p.wait(ctx); err != nil {
		return nil, err
	}
	if err := retry.Sleep(ctx, settleTime); err != nil {
		return nil, err
	}
	f, started := p.fleet, time.Now()
	before, err := valueOf[float64](ctx, f.store, walSQL)
	if err != nil {
		return nil, err
	}
	measured, err := idleShares(ctx, p.lasting(idleTime), account{coreShare, running.account().roots},
		account{"Postgres " + coreShare, postgresAccount(append(f.shards, f.store)...).roots},
		account{"Kafka " + coreShare, p.kafkaAccount().roots})
	if err != nil {
		return nil, err
	}
	after, err := valueOf[float64](ctx, f.store, walSQL)
	if err != nil {
		return nil, err
	}
	perDay := (after - before) / 1e6 * 24 / time.Since(started).Hours()
	return withPeak(append(measured, reading{storeWAL, perDay}), running.pid())
}

// idle has a peer with four times the partitions, each of which gets every shard's heartbeats.
func idle(ctx context.Context, b *bench) (outcome, error) {
	morePartitions := func(f *fleet) object {
		target := f.emailIndex()
		target["kafka"] = object{"brokers": b.kafka.Addrs(), "partitions": 48}
		return target
	}
	return b.compare(ctx, fmt.Sprintf("%d shards, 12 partitions and an index, all roles", idleShards), []contender{
		b.idling(ours, overShards(idleShards), (*fleet).emailIndex),
		b.idling("48 partitions", overShards(idleShards), morePartitions),
	}, atMost(idleTarget, coreShare, ""))
}

// idleIndexes turns the audit off. Its work is a set number of rows a second, and it writes down each step.
func idleIndexes(ctx context.Context, b *bench) (outcome, error) {
	const many, one, flat = 200, "one index", 1.25
	indexes := func(count int) func(*fleet) object {
		return func(f *fleet) object {
			target := f.emailIndex()
			all := target["gsi"].(object)["indexes"].(object)
			for i := 1; i < count; i++ {
				all[fmt.Sprint("more", i)] = all[indexName]
			}
			target["audit"] = object{"rows_per_second": 0}
			return target
		}
	}
	return b.compare(ctx, fmt.Sprintf("2 shards and %d indexes, all roles, no audit", many), []contender{
		b.idling(ours, overShards(2), indexes(many)), b.idling(one, overShards(2), indexes(1)),
	}, atMost(flat, storeWAL, one))
}
