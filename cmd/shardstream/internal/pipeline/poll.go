package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// Reporter is told what a long command is doing or waiting for, and how much of that is done, from 0 to 1.
// It is called often, and from several goroutines.
type Reporter func(doing string, done float64)

// Unreported is the Reporter that shows nothing.
func Unreported(string, float64) {}

const (
	longestPause = 200 * time.Millisecond
	// longestCheck is the most time that one check gets, so that a wait gets past a dead connection.
	longestCheck = 2 * time.Minute
)

// partlyDone is the error of a check that knows how much is done, from 0 to 1.
type partlyDone struct {
	error
	done float64
}

// permanent is the error of a check that no waiting can mend.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Poll repeats a check until it gives no error. An error says what is still awaited, whether that is a server which
// is down or a condition that does not hold yet. It is reported, and the last one is returned if the context ends.
//
// A check that times out gets twice as long the next time. With a fixed timeout, a server that is merely slow
// would never get to answer.
func Poll(ctx context.Context, report Reporter, check func(context.Context) error) error {
	var last error
	timeout := RequestTimeout
	interrupted := retry.Poll(ctx, longestPause, func() (bool, error) {
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err := check(limited)
		if limited.Err() != nil {
			timeout = min(2*timeout, longestCheck)
		}
		_, isPermanent := errors.AsType[permanent](err)
		done := err == nil || isPermanent || errors.Is(err, pg.ErrNotSetUp)
		// A check that the end of the context cut short says less than the one before it.
		if done || ctx.Err() == nil || last == nil {
			last = err
		}
		if !done {
			part, _ := errors.AsType[partlyDone](last)
			report(last.Error(), part.done)
		}
		return done, nil
	})
	if interrupted != nil {
		return fmt.Errorf("gave up waiting: %w", last)
	}
	return last
}
