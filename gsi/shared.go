package gsi

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// shared lets concurrent requests share one question to a server. At most one is in flight.
type shared[T any] struct {
	ask func(context.Context) (T, error)
	// spacing is the least time between the starts of two questions.
	spacing time.Duration
	latest  atomic.Pointer[reply[T]]

	mu     sync.Mutex
	flight *flight
}

type reply[T any] struct {
	value T
	// asked is from before the server was asked.
	asked time.Time
}

type flight struct {
	done chan struct{}
	err  error
}

// since gives a reply that was asked for no earlier than the time given.
func (s *shared[T]) since(ctx context.Context, since time.Time) (*reply[T], error) {
	for {
		if r := s.latest.Load(); r != nil && !r.asked.Before(since) {
			return r, nil
		}
		f := s.start()
		select {
		case <-f.done:
			if f.err != nil {
				return nil, f.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// start asks, unless a question is in flight. It outlives the request that started it, since others wait for it too.
func (s *shared[T]) start() *flight {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flight == nil {
		f := &flight{done: make(chan struct{})}
		s.flight = f
		go func() {
			f.err = s.askOnce()
			s.mu.Lock()
			s.flight = nil
			s.mu.Unlock()
			close(f.done)
		}()
	}
	return s.flight
}

func (s *shared[T]) askOnce() error {
	if last := s.latest.Load(); last != nil {
		time.Sleep(time.Until(last.asked.Add(s.spacing)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	asked := time.Now()
	value, err := s.ask(ctx)
	if err == nil {
		s.latest.Store(&reply[T]{value, asked})
	}
	return err
}
