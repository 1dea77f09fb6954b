package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
)

var keyOnlyRows = ordersBut("one-row updates of orders with an unchanged 50 kB TOAST value, on replica_identity: key",
	func(w *workload) {
		w.values, w.transactionRows, w.updatedRows = orderValues(`'Nobody'`, randomNote(50<<10)), 0, 1000
		w.alter, w.keyOnly = "REPLICA IDENTITY DEFAULT", true
	})

// drainKeyOnly times capture until Kafka has every update, and the whole rows with their large values too.
// pg_recvlogical gets no such value.
func drainKeyOnly(ctx context.Context, b *bench) (outcome, error) {
	l, err := b.newBacklog(ctx, keyOnlyRows, b.sized(500_000), b.runs)
	if err != nil {
		return outcome{}, err
	}
	return b.compare(ctx, l.size(), []contender{{ours, l.captureWholeRows}, l.recvlogical()},
		neverAbove(memoryLimitMB, peakMemory))
}

func (l *backlog) captureWholeRows(ctx context.Context, round int) (sample, error) {
	p := l.pipelines[round]
	from, err := p.topic.ends(ctx)
	if err != nil {
		return nil, err
	}
	running, err := p.startMeasured(round, "capture")
	if err != nil {
		return nil, err
	}
	if err := l.fleet.awaitReader(ctx, p.slotPattern()); err != nil {
		return nil, running.explain(err)
	}
	m := startMeter(account{ownCPU, []int{running.pid()}}, postgresAccount(l.fleet.shards...), l.kafkaAccount())
	if _, err := p.topic.awaitRecords(ctx, from, l.changes); err != nil {
		return nil, running.explain(err)
	}
	// The slot passes an update only once Kafka has its whole row. It moves at a heartbeat, so those are asked for.
	acknowledged := fmt.Sprintf(`SELECT confirmed_flush_lsn >= $2::pg_lsn
		FROM pg_replication_slots, shardstream_%s.signal('{"wake": true}') WHERE slot_name ~ $1`, p.config.Name)
	ctx, cancel := context.WithTimeout(ctx, l.timeout())
	defer cancel()
	err = retry.Poll(ctx, 20*time.Millisecond, func() (bool, error) {
		return valueOf[bool](ctx, l.fleet.shards[0], acknowledged, p.slotPattern(), l.ends[0])
	})
	if err != nil {
		return nil, running.explain(err)
	}
	cost := m.read()
	if err := p.topic.awaitChanges(ctx, from, from, l.changes, func(int, int, int64) {}); err != nil {
		return nil, running.explain(err)
	}
	return withPeak(cost.throughput(changeRate, l.changes), running.pid())
}
