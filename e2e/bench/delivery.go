package main

import (
	"context"
	"errors"
)

// delivery is a contender's work of putting changes 1 to count in a topic, after some offsets.
type delivery struct {
	topic *topic
	from  offsets
	count int
	pid   int
}

// timeDelivery measures the time until the topic holds enough records, not counting those before the skipped offsets.
// It reads the records only afterwards, to count the changes that had come by then and to check that none is missing.
func (b *bench) timeDelivery(ctx context.Context, f *fleet, d delivery, skipped offsets) (sample, error) {
	m := startMeter(account{ownCPU, []int{d.pid}}, postgresAccount(f.shards...), b.kafkaAccount())
	ends, err := d.topic.awaitRecords(ctx, d.from, d.count)
	if err != nil {
		return nil, err
	}
	cost, timed := m.read(), 0
	err = d.topic.awaitChanges(ctx, d.from, ends, d.count, func(_, partition int, offset int64) {
		if skipped[partition] <= offset && offset < ends[partition] {
			timed++
		}
	})
	if err != nil {
		return nil, err
	}
	if timed == 0 {
		return nil, errors.New("the run was over before the clock started: raise -scale")
	}
	return withPeak(cost.throughput(changeRate, timed), d.pid)
}

// timeFromFirstRecords leaves out all that a contender does before it has delivered a hundredth of the changes.
func (b *bench) timeFromFirstRecords(ctx context.Context, f *fleet, d delivery) (sample, error) {
	skipped, err := d.topic.awaitRecords(ctx, d.from, d.count/100)
	if err != nil {
		return nil, err
	}
	return b.timeDelivery(ctx, f, d, skipped)
}
