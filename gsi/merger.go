package gsi

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// With two statements in flight, a slow key does not hold up every other.
	mergedStatements = 2
	// A merged claim locks each of its keys, and Postgres has room for 64 locks a connection by default.
	maxMerged = 64
)

// merger gives concurrent requests for single keys one statement, which costs the store little more than one key does.
// A request never waits for company: it only queues while the store is busy.
type merger[T any] struct {
	mu      sync.Mutex
	queue   []*queued[T]
	running int
}

// queued has its own copy of the request, since the caller may give up while that is served.
type queued[T any] struct {
	request  T
	deadline time.Time
	done     chan error
}

// do gives the request as serve has left it. Every caller's serve must be alike.
func (m *merger[T]) do(ctx context.Context, request T, serve func(context.Context, []*T) error) (T, error) {
	q := &queued[T]{request: request, done: make(chan error, 1)}
	q.deadline, _ = ctx.Deadline()
	m.mu.Lock()
	if m.queue = append(m.queue, q); m.running < mergedStatements {
		m.running++
		go m.run(serve)
	}
	m.mu.Unlock()
	select {
	case err := <-q.done:
		return q.request, err
	case <-ctx.Done():
		m.mu.Lock()
		defer m.mu.Unlock()
		m.queue = slices.DeleteFunc(m.queue, func(other *queued[T]) bool { return other == q })
		return request, ctx.Err()
	}
}

// run gives a statement the time of its most patient request. One that takes long hands its place on, as its connection may be dead.
func (m *merger[T]) run(serve func(context.Context, []*T) error) {
	for taken := m.take(); len(taken) > 0; taken = m.take() {
		requests, limit := make([]*T, len(taken)), DefaultTimeout
		for i, q := range taken {
			requests[i], limit = &q.request, max(limit, time.Until(q.deadline))
		}
		successor := time.AfterFunc(DefaultTimeout, func() { m.run(serve) })
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		err := serve(ctx, requests)
		cancel()
		for _, q := range taken {
			q.done <- err
		}
		if !successor.Stop() {
			return
		}
	}
}

// take gives up the caller's place if nothing is queued.
func (m *merger[T]) take() []*queued[T] {
	runtime.Gosched() // requests that are ready to run join this statement; an idle process has none
	m.mu.Lock()
	defer m.mu.Unlock()
	n := min(len(m.queue), maxMerged)
	if n == 0 {
		m.running--
	}
	taken := m.queue[:n:n]
	m.queue = m.queue[n:]
	return taken
}
