package main

import (
	"context"
	"fmt"
)

const memoryLimitMB = 150

var beatsRecvlogical = atLeast(1.5, changeRate, recvlogical)

func drainBulk(ctx context.Context, b *bench) (outcome, error) {
	return b.drainBesideDebezium(ctx, orders, b.sized(600_000), atMost(4, ownCPU, ""))
}

func drainOLTP(ctx context.Context, b *bench) (outcome, error) {
	return b.drainBesideDebezium(ctx, oneRowUpdates, b.sized(250_000))
}

func (b *bench) drainBesideDebezium(ctx context.Context, w workload, changes int, goals ...goal) (outcome, error) {
	d, err := b.debezium(ctx)
	if err != nil {
		return outcome{}, err
	}
	l, err := b.newBacklog(ctx, w, changes, b.runs)
	if err != nil {
		return outcome{}, err
	}
	size, contenders := l.size(), []contender{l.capture(), l.recvlogical()}
	if d != nil {
		tunedShare, defaultShare := changes/3, changes/10
		size += fmt.Sprintf("; %s, reads the first %s, and default Debezium %s",
			d.about(), count(tunedShare), count(defaultShare))
		contenders = append(contenders, d.drain(l, tunedDebezium, d.tuned(), tunedShare),
			d.drain(l, defaultDebezium, nil, defaultShare))
	}
	return b.compare(ctx, size, contenders, append(goals, beatsRecvlogical, atLeast(3, changeRate, tunedDebezium),
		atMost(0.25, ownCPU, tunedDebezium), atMost(0.25, peakMemory, tunedDebezium), neverAbove(memoryLimitMB,
			peakMemory))...)
}

func drainHuge(ctx context.Context, b *bench) (outcome, error) {
	changes := b.sized(500_000)
	return b.drain(ctx, ordersBut("inserts of orders in one transaction", func(w *workload) {
		w.transactionRows = changes
	}), changes, nil)
}

func drainVariation(w workload, changes int) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) { return b.drain(ctx, w, b.sized(changes), nil) }
}

// drainHardInput adds tuned Debezium, for an input on which capture has no lead over pg_recvlogical.
// It reads the whole backlog.
func drainHardInput(w workload, changes int) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) {
		d, err := b.debezium(ctx)
		if err != nil {
			return outcome{}, err
		}
		return b.drain(ctx, w, b.sized(changes), d)
	}
}

// drain leaves Debezium out if that is nil.
func (b *bench) drain(ctx context.Context, w workload, changes int, d *debezium) (outcome, error) {
	l, err := b.newBacklog(ctx, w, changes, b.runs)
	if err != nil {
		return outcome{}, err
	}
	contenders := []contender{l.capture(), l.recvlogical()}
	if d != nil {
		contenders = append(contenders, d.drain(l, tunedDebezium, d.tuned(), changes))
	}
	return b.compare(ctx, l.size(), contenders, neverAbove(memoryLimitMB, peakMemory))
}
