// Package traffic keeps many concurrent requests from becoming as many queries, and from piling up on a dead server.
//
// Shared is for requests that all ask the same question, Merger for requests that differ but fit in one statement,
// and Queue bounds how many may wait. Each has a file of its own, and none depends on another.
package traffic

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// DefaultTimeout limits a request that sets no limit itself, and a query that runs on behalf of several requests.
const DefaultTimeout = 5 * time.Second

// Shared lets concurrent requests share one question to a server, and keeps the latest reply.
// At most one question is in flight.
type Shared[T any] struct {
	// Ask is given the value of the latest reply, or the zero value before the first.
	Ask func(ctx context.Context, previous T) (T, error)
	// Spacing is the least time from the start of one successful question to the start of the next.
	Spacing time.Duration

	latest atomic.Pointer[Reply[T]]
	flight singleflight.Group
}

// Reply is what a server said.
type Reply[T any] struct {
	Value T
	// Asked was taken before the question was sent, so Value reflects all that happened before it.
	Asked time.Time
}

// Latest gives the zero Reply if there has been none.
func (s *Shared[T]) Latest() Reply[T] {
	if r := s.latest.Load(); r != nil {
		return *r
	}
	return Reply[T]{}
}

// Since gives a reply that was asked for no earlier than the time given.
// A question that is already in flight may be too old, in which case Since waits for it and then asks again.
func (s *Shared[T]) Since(ctx context.Context, since time.Time) (Reply[T], error) {
	for {
		if r := s.latest.Load(); r != nil && !r.Asked.Before(since) {
			return *r, nil
		}
		select {
		case result := <-s.Refresh():
			if result.Err != nil {
				return Reply[T]{}, result.Err
			}
		case <-ctx.Done():
			return Reply[T]{}, ctx.Err()
		}
	}
}

// Refresh asks in the background, unless a question is in flight. The caller need not receive from the channel.
func (s *Shared[T]) Refresh() <-chan singleflight.Result { return s.flight.DoChan("", s.askOnce) }

// askOnce does not use the context of the request that started it, since others wait for the reply too.
func (s *Shared[T]) askOnce() (any, error) {
	previous := s.Latest()
	time.Sleep(time.Until(previous.Asked.Add(s.Spacing)))
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	asked := time.Now()
	value, err := s.Ask(ctx, previous.Value)
	if err == nil {
		s.latest.Store(&Reply[T]{value, asked})
	}
	return nil, err
}
