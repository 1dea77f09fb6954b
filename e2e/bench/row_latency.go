package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// transactionsPerSecond is the same in both rows, and leaves two cores room for the contender.
const transactionsPerSecond = 1000

// traffic is durable inserts at a steady rate. Its first second is not measured.
type traffic struct {
	fleet           *fleet
	transactionRows int
	length          time.Duration
}

const leadIn = transactionsPerSecond

func (t traffic) schedule() schedule { return newSchedule(transactionsPerSecond, time.Second+t.length) }

func (t traffic) changes() int { return t.schedule().count * t.transactionRows }

func (t traffic) String() string {
	return fmt.Sprintf("%s inserts/s in transactions of %d, for %s",
		count(transactionsPerSecond*t.transactionRows), t.transactionRows, t.length)
}

// write calls committed for each transaction, and returns the part of the delay that the commit itself took.
func (t traffic) write(ctx context.Context, s schedule, committed func(i int)) (reading, error) {
	sql := "INSERT INTO orders" + t.fleet.insertSQL("$1", "$2")
	delays, err := s.run(ctx, writers, func(ctx context.Context, _, i int) error {
		_, err := t.fleet.shards[0].Exec(ctx, sql, i*t.transactionRows+1, (i+1)*t.transactionRows)
		if err == nil {
			committed(i)
		}
		return err
	})
	return reading{"p99 ms of the commit alone", percentile(delays[leadIn:], 99)}, err
}

func commitToKafka(ctx context.Context, b *bench) (outcome, error) {
	d, err := b.debezium(ctx)
	if err != nil {
		return outcome{}, err
	}
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	if err := f.onShards(ctx, f.publishSQL()); err != nil {
		return outcome{}, err
	}
	t := traffic{f, 5, b.lasting(3 * time.Second)}
	size, contenders := t.String(), []contender{b.ourStream(t)}
	if d != nil {
		size, contenders = size+"; "+d.about(),
			append(contenders, d.stream(t, tunedDebezium, d.tuned()), d.stream(t, defaultDebezium, nil))
	}
	return b.compare(ctx, size, contenders, atMost(0.5, p99, tunedDebezium))
}

// livePipeline starts a new pipeline on an emptied table.
func (b *bench) livePipeline(ctx context.Context, f *fleet, round int) (*pipeline, *process, error) {
	if err := f.onShards(ctx, "TRUNCATE orders"); err != nil {
		return nil, nil, err
	}
	p, err := b.newPipeline(ctx, f, f.emailIndex())
	if err != nil {
		return nil, nil, err
	}
	running, err := p.startMeasured(round)
	if err != nil {
		return nil, nil, err
	}
	return p, running, running.explain(p.wait(ctx))
}

func (b *bench) ourStream(t traffic) contender {
	return contender{ours, func(ctx context.Context, round int) (sample, error) {
		p, loading, err := b.livePipeline(ctx, t.fleet, round)
		if err != nil {
			return nil, err
		}
		if err := loading.stop(ctx); err != nil {
			return nil, err
		}
		running, err := p.startMeasured(round, "capture")
		if err != nil {
			return nil, err
		}
		measured, err := b.timeArrivals(ctx, t, p.topic, p.slotPattern(), running.pid())
		return measured, running.explain(err)
	}}
}

func (d *debezium) stream(t traffic, name string, settings properties) contender {
	return contender{name, func(ctx context.Context, _ int) (sample, error) {
		slot := d.newName("slot")
		if err := t.fleet.onShards(ctx, "TRUNCATE orders", createSlotSQL(slot)); err != nil {
			return nil, err
		}
		changes, err := d.startConnectors(ctx, t.fleet, slot, streamOnly, settings)
		if err != nil {
			return nil, err
		}
		measured, err := d.timeArrivals(ctx, t, changes, "^"+slot+"$", d.worker.PID())
		return measured, d.explain(err)
	}}
}

// timeArrivals measures from when each change was due to be written until a consumer has it.
func (b *bench) timeArrivals(
	ctx context.Context, t traffic, changes *topic, slotPattern string, pid int,
) (sample, error) {
	if err := t.fleet.awaitReader(ctx, slotPattern); err != nil {
		return nil, err
	}
	m := startMeter(account{ownCPU, []int{pid}}, postgresAccount(t.fleet.shards...), b.kafkaAccount())
	s := t.schedule()
	var delays []time.Duration
	var commit reading
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		commit, err = t.write(ctx, s, func(int) {})
		return err
	})
	g.Go(func() error {
		return changes.awaitChanges(ctx, changes.start(), nil, t.changes(), func(n, _ int, _ int64) {
			if i := (n - 1) / t.transactionRows; i >= leadIn {
				delays = append(delays, time.Since(s.due(i)))
			}
		})
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return withPeak(append(append(delaySample(delays), commit), m.read().costs(t.changes())...), pid)
}

// probeEvery is how many transactions there are for each that is looked up.
const probeEvery = 5

func commitToLookup(ctx context.Context, b *bench) (outcome, error) {
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	t := traffic{f, 2, b.lasting(3 * time.Second)}
	visible := contender{ours, func(ctx context.Context, round int) (sample, error) {
		p, running, err := b.livePipeline(ctx, f, round)
		if err != nil {
			return nil, err
		}
		measured, err := b.timeVisibility(ctx, t, running)
		if err == nil {
			err = p.wait(ctx)
		}
		if err != nil {
			return nil, running.explain(err)
		}
		return measured, p.requireEntries(ctx, t.changes())
	}}
	return b.compare(ctx, fmt.Sprintf("%s; one transaction in %d is looked up", t, probeEvery), []contender{visible},
		atMost(25, p99, ""))
}

// timeVisibility measures from when a change was due to be written until a lookup has returned it.
func (b *bench) timeVisibility(ctx context.Context, t traffic, running *process) (sample, error) {
	clients, err := b.dialLookups(ctx, running, writers)
	if err != nil {
		return nil, err
	}
	m := startMeter(running.account(), postgresAccount(t.fleet.shards[0], t.fleet.store), b.kafkaAccount())
	s := t.schedule()
	probes, delays := make(chan int, s.count), make([]time.Duration, (s.count+probeEvery-1)/probeEvery)
	g, ctx := errgroup.WithContext(ctx)
	for _, client := range clients {
		g.Go(func() error {
			for i := range probes {
				if err := until(ctx, "a change is visible", func() (bool, error) {
					return client.lookup((i+1)*t.transactionRows, "")
				}); err != nil {
					return err
				}
				delays[i/probeEvery] = time.Since(s.due(i))
			}
			return nil
		})
	}
	var commit reading
	g.Go(func() (err error) {
		defer close(probes)
		commit, err = t.write(ctx, s, func(i int) {
			if i%probeEvery == 0 {
				probes <- i
			}
		})
		return err
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return withPeak(append(append(delaySample(delays[leadIn/probeEvery:]), commit), m.read().costs(t.changes())...),
		running.pid())
}
