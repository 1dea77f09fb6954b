package main

import "context"

func backfill(ctx context.Context, b *bench) (outcome, error) {
	d, err := b.debezium(ctx)
	if err != nil {
		return outcome{}, err
	}
	rows := b.sized(1_200_000)
	f, err := b.newFilledFleet(ctx, orders, rows)
	if err != nil {
		return outcome{}, err
	}
	// Two readers at once show what reading one shard in parallel could gain at most.
	halved, err := b.newFilledFleet(ctx, overShards(2), rows)
	if err != nil {
		return outcome{}, err
	}
	size := count(rows) + " orders"
	contenders := []contender{b.ourBackfill(ours, f, rows), b.ourBackfill("ours, two shards", halved, rows)}
	if d != nil {
		// A smaller table keeps its runs a few seconds long.
		share := rows / 5
		smaller, err := b.newFilledFleet(ctx, orders, share, orders.publishSQL())
		if err != nil {
			return outcome{}, err
		}
		if err := b.warmUp(ctx, d.snapshot(smaller, share)); err != nil {
			return outcome{}, err
		}
		size += "; " + d.about() + ", copies " + count(share)
		contenders = append(contenders, d.snapshot(smaller, share))
	}
	return b.compare(ctx, size, contenders, atLeast(2, changeRate, tunedDebezium))
}

func (b *bench) ourBackfill(name string, f *fleet, rows int) contender {
	return contender{name, func(ctx context.Context, round int) (sample, error) {
		p, err := b.newPipeline(ctx, f, f.anyTarget())
		if err != nil {
			return nil, err
		}
		p.isPeer = name != ours
		if _, err := p.command(ctx, "backfill"); err != nil {
			return nil, err
		}
		running, err := p.startMeasured(round, "capture")
		if err != nil {
			return nil, err
		}
		measured, err := b.timeFromFirstRecords(ctx, f, delivery{p.topic, p.topic.start(), rows, running.pid()})
		return measured, running.explain(err)
	}}
}

func (d *debezium) snapshot(f *fleet, rows int) contender {
	return contender{tunedDebezium, func(ctx context.Context, _ int) (sample, error) {
		t, err := d.startConnectors(ctx, f, d.newName("slot"), d.tuned(), properties{"snapshot.mode": "initial"})
		if err != nil {
			return nil, err
		}
		measured, err := d.timeFromFirstRecords(ctx, f, delivery{t, t.start(), rows, d.worker.PID()})
		return measured, d.explain(err)
	}}
}
