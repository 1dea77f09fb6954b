package traffic

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// maxWorkers is how many statements a Merger has in flight. With two, a slow key does not hold up every other.
	maxWorkers = 2
	// MaxMerged limits the requests in one statement. A statement of claims locks each of its keys,
	// and by default Postgres has room for 64 locks for each connection.
	MaxMerged = 64
)

// Merger serves concurrent requests for single keys with one statement, which costs a store little more than one key.
// A request never waits for others to arrive. It is only queued, and so merged, while all workers are busy.
type Merger[T any] struct {
	// Serve runs the statement, and leaves each request's result in the request.
	Serve func(context.Context, []*T) error

	mu      sync.Mutex
	queue   []*queued[T]
	workers int
}

// queued has its own copy of the request, since the caller may give up and return while Serve is writing to it.
type queued[T any] struct {
	request  T
	deadline time.Time
	done     chan error
}

// Do gives the request as Serve has left it.
func (m *Merger[T]) Do(ctx context.Context, request T) (T, error) {
	q := &queued[T]{request: request, done: make(chan error, 1)}
	q.deadline, _ = ctx.Deadline()
	m.mu.Lock()
	m.queue = append(m.queue, q)
	if m.workers < maxWorkers {
		m.workers++
		go m.work()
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

// work executes the queued requests as one statement, under the latest of their deadlines, until none is left.
// If a statement takes DefaultTimeout, its connection may be dead, so a new worker replaces this one.
func (m *Merger[T]) work() {
	for taken := m.take(); len(taken) > 0; taken = m.take() {
		requests, limit := make([]*T, len(taken)), DefaultTimeout
		for i, q := range taken {
			requests[i], limit = &q.request, max(limit, time.Until(q.deadline))
		}
		replacement := time.AfterFunc(DefaultTimeout, m.work)
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		err := m.Serve(ctx, requests)
		cancel()
		for _, q := range taken {
			q.done <- err
		}
		if !replacement.Stop() {
			return
		}
	}
}

// take gives the requests for the next statement. If there are none, the calling worker is counted out and must end.
func (m *Merger[T]) take() []*queued[T] {
	runtime.Gosched() // lets requests that are ready to run join this statement, and costs an idle process nothing
	m.mu.Lock()
	defer m.mu.Unlock()
	n := min(len(m.queue), MaxMerged)
	if n == 0 {
		m.workers--
	}
	taken := m.queue[:n:n]
	m.queue = m.queue[n:]
	return taken
}
