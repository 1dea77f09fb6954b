package sinktest

import (
	"cmp"
	"context"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/sink"
)

// Tap stands between a Consumer and a target. It never waits between batches, whatever the target's Pace.
type Tap struct {
	sink.Target
	// MaxBytes replaces the target's own, unless it is 0.
	MaxBytes int
	// Instead, if set, is called in the place of the target's Apply.
	Instead func(context.Context, *sink.Batch) error
}

// Pace implements sink.Target.
func (t Tap) Pace() sink.Pace {
	own := t.Target.Pace()
	own.MaxBytes, own.Interval = cmp.Or(t.MaxBytes, own.MaxBytes), 0
	return own
}

// Apply implements sink.Target.
func (t Tap) Apply(ctx context.Context, batch *sink.Batch) error {
	if t.Instead != nil {
		return t.Instead(ctx, batch)
	}
	return t.Target.Apply(ctx, batch)
}

// Consumer makes a consumer of the log that asks no shard for anything.
func (l *Log) Consumer(target sink.Target) *sink.Consumer {
	return &sink.Consumer{Config: l.Config, Kafka: l.Kafka, Target: target, Log: zerolog.Nop()}
}

// CatchUp is Consume, which must succeed.
func (l *Log) CatchUp(target sink.Target) {
	l.t.Helper()
	require.NoError(l.t, l.Consume(target))
}

// Consume starts a consumer from the target's checkpoints, and stops it at the log's end or at its first error.
func (l *Log) Consume(target sink.Target) error {
	l.t.Helper()
	return l.consumeTo(l.Ends(), target)
}

func (l *Log) consumeTo(ends []int64, target sink.Target) error {
	ctx, cancel := context.WithTimeout(l.t.Context(), timeout)
	defer cancel()
	consumer := l.Consumer(Tap{Target: target})
	for _, end := range ends {
		consumer.Until = append(consumer.Until, broker.Span{Next: end})
	}
	return consumer.ReadAll(ctx)
}

// Pack moves a batch's changes into the target's packs, if it has any, as a Consumer would have built the batch.
func Pack(t testing.TB, target sink.Target, batch *sink.Batch) *sink.Batch {
	t.Helper()
	start := target.Pace().Pack
	if start == nil {
		return batch
	}
	for _, work := range batch.Work {
		work.Pack = start(work.View)
		for _, change := range work.Changes {
			_, err := work.Pack.Add(t.Context(), change)
			require.NoError(t, err)
		}
		work.Pack.Seal(batch.Unfinished)
		work.Changes = nil
	}
	return batch
}
