// Package retry holds the pipeline's one backoff policy.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const maxInterval = 2 * time.Second

func policy() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: maxInterval,
	}
}

// Stop wraps an error that another attempt cannot mend.
func Stop(err error) error { return backoff.Permanent(err) }

// For repeats an attempt until it succeeds, returns a Stop, or the limit passes. A limit of 0 never passes.
func For(ctx context.Context, limit time.Duration, attempt func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, attempt() },
		backoff.WithBackOff(policy()), backoff.WithMaxElapsedTime(limit))
	return err
}

// Supervise runs a long task again each time it ends, until the context does.
// A task that lasted starts again at once; one that keeps failing backs off.
func Supervise(ctx context.Context, task func() error, failed func(error)) {
	for pause := policy(); ; {
		started := time.Now()
		err := task()
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			failed(err)
		}
		if err == nil || time.Since(started) > 2*maxInterval {
			pause.Reset()
		}
		if Sleep(ctx, pause.NextBackOff()) != nil {
			return
		}
	}
}

// Sleep waits, unless the context ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// UntilNext is the time until the clock next shows a multiple of the interval. Periodic tasks that wait for it run
// together, in one process and in several, and so share wake-ups, requests and writes.
func UntilNext(interval time.Duration) time.Duration {
	now := time.Now()
	return now.Truncate(interval).Add(interval).Sub(now)
}

// Wake tells a loop that waits on a channel of capacity one to go round again. It never blocks.
func Wake(loop chan<- struct{}) {
	select {
	case loop <- struct{}{}:
	default:
	}
}

// Poll repeats a check until it is done or fails, or the context ends. The pause starts at two milliseconds and
// grows to a tenth of the time waited, up to longest, so that a short wait ends soon and a long one costs little.
func Poll(ctx context.Context, longest time.Duration, check func() (done bool, err error)) error {
	for started := time.Now(); ; {
		if done, err := check(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, min(longest, 2*time.Millisecond+time.Since(started)/10)); err != nil {
			return err
		}
	}
}
