package gsi

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
)

const (
	// With two statements in flight, a slow key does not hold up every other.
	mergedStatements = 2
	maxMerged        = 64
)

// merger gives concurrent lookups of single keys one statement, which costs the store little more than one key does.
// A lookup never waits for company: it only queues while the store is busy.
type merger struct {
	mu      sync.Mutex
	queue   []*queuedPage
	running int
}

// queuedPage has a result of its own, since its lookup may give up before it is read.
type queuedPage struct {
	page
	own  Result
	done chan error
}

func (m *merger) read(ctx context.Context, s *search, result *Result, readPages func(context.Context, []*page) error) error {
	q := &queuedPage{own: Result{key: result.key}, done: make(chan error, 1)}
	q.page = page{search: s, result: &q.own}
	m.mu.Lock()
	if m.queue = append(m.queue, q); m.running < mergedStatements {
		m.running++
		go m.serve(readPages)
	}
	m.mu.Unlock()
	select {
	case err := <-q.done:
		result.Matches, result.Next = q.own.Matches, q.own.Next
		return err
	case <-ctx.Done():
		m.mu.Lock()
		defer m.mu.Unlock()
		m.queue = slices.DeleteFunc(m.queue, func(other *queuedPage) bool { return other == q })
		return ctx.Err()
	}
}

func (m *merger) serve(readPages func(context.Context, []*page) error) {
	for taken := m.take(); len(taken) > 0; taken = m.take() {
		pages := make([]*page, len(taken))
		for i, q := range taken {
			pages[i] = &q.page
		}
		ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
		err := readPages(ctx, pages)
		cancel()
		for _, q := range taken {
			q.done <- cmp.Or(err, q.err)
		}
	}
}

// take gives up the caller's place if nothing is queued.
func (m *merger) take() []*queuedPage {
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
