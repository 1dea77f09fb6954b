package sinktest

import (
	"cmp"
	"context"
	"errors"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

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
	return sink.Pace{MaxBytes: cmp.Or(t.MaxBytes, own.MaxBytes), Pack: own.Pack}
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
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	caughtUp, finished := errors.New("caught up"), map[int]bool{}
	var tapped sink.Target = Tap{Target: target, Instead: func(ctx context.Context, batch *sink.Batch) error {
		if err := target.Apply(ctx, batch); err != nil {
			return err
		}
		for _, checkpoint := range batch.Checkpoints {
			ledger, err := sink.ParseLedger(checkpoint.Ledger)
			if err != nil {
				return err
			}
			if ledger.Next >= ends[checkpoint.Partition] {
				finished[checkpoint.Partition] = true
			}
		}
		if len(finished) == len(ends) {
			return caughtUp
		}
		return nil
	}}
	if follower, follows := target.(sink.RenameFollower); follows {
		tapped = struct {
			sink.Target
			sink.RenameFollower
		}{tapped, follower}
	}
	err := l.Consumer(tapped).ReadAll(ctx)
	if errors.Is(err, caughtUp) {
		return nil
	}
	return err
}
