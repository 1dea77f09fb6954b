package gsi

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
)

// stateLife is how long lookups reuse what a store said of itself. What it said stays true, only older.
const stateLife = 250 * time.Millisecond

// storeState is a store's indexes and how fresh they are. Entries read after it are at least as fresh.
type storeState struct {
	// asked is from before the store was asked.
	asked    time.Time
	standing sink.Standing
	indexes  map[string][]*indexState
}

// indexState is one generation of an index in one store.
type indexState struct {
	*definition
	serving bool
	sources []sourceState
	// asOf is the oldest of the sources' times.
	asOf time.Time
}

type sourceState struct {
	name   string
	time   time.Time
	whole  bool
	paused string
}

// watchedStore shares one reading of a store's state among concurrent lookups.
type watchedStore struct {
	*Store
	state atomic.Pointer[storeState]

	mu      sync.Mutex
	reading *stateReading
}

type stateReading struct {
	done chan struct{}
	err  error
}

// stateSince gives a state that was asked for no earlier than the time given.
func (w *watchedStore) stateSince(ctx context.Context, since time.Time) (*storeState, error) {
	for {
		if state := w.state.Load(); state != nil && !state.asked.Before(since) {
			return state, nil
		}
		reading := w.join()
		select {
		case <-reading.done:
			if reading.err != nil {
				return nil, reading.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *watchedStore) join() *stateReading {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reading == nil {
		reading := &stateReading{done: make(chan struct{})}
		w.reading = reading
		// It outlives the request that started it, since others wait for it too.
		go func() {
			reading.err = w.read()
			w.mu.Lock()
			w.reading = nil
			w.mu.Unlock()
			close(reading.done)
		}()
	}
	return w.reading
}

func (w *watchedStore) read() error {
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	state := &storeState{asked: time.Now(), indexes: map[string][]*indexState{}}
	views, err := w.Views(ctx)
	if err != nil {
		return err
	}
	if state.standing, err = sink.ReadStanding(ctx, w); err != nil {
		return err
	}
	for _, view := range views {
		index := &indexState{serving: view.Serving}
		if index.definition, err = w.define(view); err != nil {
			return err
		}
		for i, name := range source.Of(w.config, view.Table) {
			s := sourceState{name: name, time: state.standing.Freshness(name).Time}
			s.whole, s.paused = state.standing.Whole(view, name)
			if index.sources = append(index.sources, s); i == 0 || s.time.Before(index.asOf) {
				index.asOf = s.time
			}
		}
		state.indexes[view.Name] = append(state.indexes[view.Name], index)
	}
	w.state.Store(state)
	return nil
}

// Lag is a shard that keeps an answer from being complete.
type Lag struct {
	Shard string `json:"shard"`
	// Reason is "loading", "stale" or "paused". Detail names the fix for the last.
	Reason string `json:"reason"`
	Detail string `json:"detail,omitempty"`
}

func (i *indexState) lagging(freshSince time.Time) (lags []Lag) {
	for _, s := range i.sources {
		switch {
		case s.paused != "":
			lags = append(lags, Lag{s.name, "paused", s.paused})
		case !s.whole:
			lags = append(lags, Lag{Shard: s.name, Reason: "loading"})
		case s.time.Before(freshSince):
			lags = append(lags, Lag{Shard: s.name, Reason: "stale"})
		}
	}
	return lags
}

// latestServing is nil if the store serves no generation of the index.
func (s *storeState) latestServing(name string) (latest *indexState) {
	if s == nil {
		return nil
	}
	for _, index := range s.indexes[name] {
		if index.serving && (latest == nil || index.view.Generation > latest.view.Generation) {
			latest = index
		}
	}
	return latest
}

func (s *storeState) generation(name string, generation int) *indexState {
	for _, index := range s.indexes[name] {
		if index.view.Generation == generation {
			return index
		}
	}
	return nil
}
