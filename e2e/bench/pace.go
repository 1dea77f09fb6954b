package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/retry"
)

// schedule gives each operation its time beforehand. Delays count from that time,
// so a stall is charged to every operation that it held up, and not only to the one that met it.
type schedule struct {
	start            time.Time
	count, perSecond int
}

func newSchedule(perSecond int, length time.Duration) schedule {
	return schedule{time.Now(), int(float64(perSecond) * length.Seconds()), perSecond}
}

func (s schedule) due(i int) time.Time {
	return s.start.Add(time.Duration(i) * time.Second / time.Duration(s.perSecond))
}

// run gives how long after its time each operation ended.
func (s schedule) run(
	ctx context.Context, clients int, operate func(ctx context.Context, client, i int) error,
) ([]time.Duration, error) {
	delays := make([]time.Duration, s.count)
	var taken atomic.Int64
	g, ctx := errgroup.WithContext(ctx)
	for client := range clients {
		g.Go(func() error {
			for i := int(taken.Add(1)) - 1; i < s.count; i = int(taken.Add(1)) - 1 {
				if err := retry.Sleep(ctx, time.Until(s.due(i))); err != nil {
					return err
				}
				if err := operate(ctx, client, i); err != nil {
					return err
				}
				delays[i] = time.Since(s.due(i))
			}
			return nil
		})
	}
	return delays, g.Wait()
}

// The metrics of delay.
const (
	p50 = "p50 ms"
	p99 = "p99 ms"
)

func delaySample(delays []time.Duration) sample {
	return sample{{p99, percentile(delays, 99)}, {p50, percentile(delays, 50)}}
}

// until polls a cheap condition often.
func until(ctx context.Context, what string, holds func() (bool, error)) error {
	for {
		done, err := holds()
		if err == nil && !done {
			err = retry.Sleep(ctx, 2*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("wait until %s: %w", what, err)
		}
		if done {
			return nil
		}
	}
}

// untilNoneLeft polls seldom while the end is far and often when it is near, to leave the CPU to the contender.
func untilNoneLeft(ctx context.Context, left func() (int64, error)) error {
	const least, unknown, most = 5 * time.Millisecond, 40 * time.Millisecond, 200 * time.Millisecond
	started, first := time.Now(), int64(0)
	for {
		n, err := left()
		if err != nil || n <= 0 {
			return err
		}
		pause := unknown
		first = max(first, n)
		if n < first {
			expected := float64(time.Since(started)) * float64(n) / float64(first-n)
			pause = time.Duration(min(float64(most), float64(time.Since(started))/2, max(float64(least), expected/4)))
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return fmt.Errorf("%d records have not arrived: %w", n, err)
		}
	}
}
