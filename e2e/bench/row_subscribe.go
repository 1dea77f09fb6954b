package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/shardstream/shardstream/sink"
)

// subscribe reads a whole topic as reshard tooling would: through the Go package, and through `tail`.
func subscribe(ctx context.Context, b *bench) (outcome, error) {
	changes := b.sized(1_000_000)
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	queued, err := b.queueTopics(ctx, f, indexStore{bench: b, fleet: f}, changes, 1)
	if err != nil {
		return outcome{}, err
	}
	p := queued[0].pipeline
	timed := func(name string, read func(context.Context) error) contender {
		return contender{name, func(ctx context.Context, _ int) (sample, error) {
			m := startMeter()
			err := read(ctx)
			return m.read().throughput(changeRate, changes), err
		}}
	}
	return b.compare(ctx, count(changes)+" "+orders.about, []contender{
		timed(ours, func(ctx context.Context) error {
			subscription, err := sink.Subscribe(p.path, sink.Filter{Name: "bench"}, &countdown{changes})
			if err != nil {
				return err
			}
			defer subscription.Close()
			if err := subscription.Run(ctx); !errors.Is(err, errCounted) {
				return err
			}
			return nil
		}),
		timed("ours, tail to a file", func(ctx context.Context) error {
			_, err := p.command(ctx, "tail", "--from-start", "--limit", strconv.Itoa(changes))
			return err
		}),
	})
}

var errCounted = errors.New("every change has come")

// countdown is a handler that stores nothing.
type countdown struct{ left int }

func (*countdown) Checkpoints(context.Context) ([]sink.Checkpoint, error) { return nil, nil }

func (c *countdown) Apply(_ context.Context, batch *sink.Batch) error {
	for _, work := range batch.Work {
		c.left -= len(work.Changes)
	}
	if c.left == 0 {
		return errCounted
	}
	return nil
}
