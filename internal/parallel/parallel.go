// Package parallel does the same for several items at once, such as for every shard.
package parallel

import (
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Map gives the results in the order of the items.
func Map[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = do(item) })
	}
	all.Wait()
	return results
}

// WaitAtMost waits for the work to end, or for the limit to pass. The work then goes on in the background.
func WaitAtMost(limit time.Duration, work func()) {
	done := make(chan struct{})
	go func() {
		work()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// Unlimited is the limit of Each that starts all items at once.
const Unlimited = -1

// Each works on at most limit items at a time. It waits for all of them, and gives the first error.
func Each[T any](items []T, limit int, do func(T) error) error {
	var g errgroup.Group
	g.SetLimit(limit)
	for _, item := range items {
		g.Go(func() error { return do(item) })
	}
	return g.Wait()
}
