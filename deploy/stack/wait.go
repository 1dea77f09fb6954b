package stack

import (
	"context"
	"time"
)

// waitUntil polls, often at first, until done reports true or ctx ends.
func waitUntil(ctx context.Context, done func() bool) error {
	for pause := time.Millisecond; !done(); pause = min(pause*3/2, 100*time.Millisecond) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
	return nil
}
