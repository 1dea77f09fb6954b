package main

import "context"

func backfill(ctx context.Context, b *bench) (outcome, error) {
	d, err := b.debezium(ctx)
	if err != nil {
		return outcome{}, err
	}
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	rows := b.sized(500_000)
	if err := f.load(ctx, rows); err != nil {
		return outcome{}, err
	}
	if err := f.onShards(ctx, f.publishSQL(), "VACUUM ANALYZE", "CHECKPOINT"); err != nil {
		return outcome{}, err
	}
	size, contenders := count(rows)+" orders", []contender{b.ourBackfill(f, rows)}
	if d != nil {
		size, contenders = size+"; "+d.about(), append(contenders, d.snapshot(f, rows))
		if err := b.warmUp(ctx, d.snapshot(f, rows)); err != nil {
			return outcome{}, err
		}
	}
	return b.compare(ctx, size, contenders, atLeast(2, changeRate, tunedDebezium))
}

func (b *bench) ourBackfill(f *fleet, rows int) contender {
	return contender{ours, func(ctx context.Context, round int) (sample, error) {
		p, err := b.newPipeline(ctx, f, f.anyTarget())
		if err != nil {
			return nil, err
		}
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
		t, err := d.startConnector(ctx, f.shards[0], d.newName("slot"), d.tuned(), properties{"snapshot.mode": "initial"})
		if err != nil {
			return nil, err
		}
		measured, err := d.timeFromFirstRecords(ctx, f, delivery{t, t.start(), rows, d.worker.PID()})
		return measured, d.explain(err)
	}}
}
