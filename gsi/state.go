package gsi

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// stateLife is how long lookups reuse what a store said of itself. What it said stays true, only older.
const stateLife = 250 * time.Millisecond

// storeState is a store's indexes and how fresh they are. Entries read after it are at least as fresh.
type storeState struct {
	indexes map[string][]*indexState
}

// indexState is one generation of an index in one store.
type indexState struct {
	*definition
	serving bool
	store   checkpoint.Set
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

// watchedStore is a store as requests use it.
type watchedStore struct {
	*Store
	state shared[*storeState]
	// awaiting has a queue for the writes of each shard.
	readers, claimants queue
	awaiting           map[string]*queue
}

func watchStore(store *Store) *watchedStore {
	limit, name := store.config.API.MaxWaiting, "store "+store.name
	w := &watchedStore{
		Store: store, readers: queue{what: name, limit: limit}, claimants: queue{what: "claims in " + name, limit: limit}, awaiting: map[string]*queue{},
	}
	w.state.ask = store.readState
	for shard := range store.config.Shards {
		w.awaiting[shard] = &queue{what: name + " to catch up with shard " + shard, limit: limit}
	}
	return w
}

func (s *Store) readState(ctx context.Context) (*storeState, error) {
	state := &storeState{indexes: map[string][]*indexState{}}
	views, err := s.Views(ctx)
	if err != nil {
		return nil, err
	}
	standing, err := managed.ReadCheckpoints(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, view := range views {
		index := &indexState{serving: view.Serving, store: standing}
		if index.definition, err = s.define(view); err != nil {
			return nil, err
		}
		for i, name := range source.Of(s.config, view.Table) {
			from := sourceState{name: name, time: standing.Freshness(name).Time}
			from.whole, from.paused = standing.Complete(view.ID(), name)
			if index.sources = append(index.sources, from); i == 0 || from.time.Before(index.asOf) {
				index.asOf = from.time
			}
		}
		state.indexes[view.Name] = append(state.indexes[view.Name], index)
	}
	return state, nil
}

// index gives this store's part of a generation, from a state that was asked for no earlier than since.
func (w *watchedStore) index(ctx context.Context, d *definition, since time.Time) (*indexState, error) {
	state, err := w.state.since(ctx, since)
	if err != nil {
		return nil, err
	}
	if time.Since(state.asked) > stateLife/2 {
		w.state.start() // so that a steady flow of lookups never waits for it
	}
	index, latest := state.value.generation(d), state.value.latestServing(d.view.Name)
	if index == nil || latest != nil && latest.view.Generation > d.view.Generation {
		return nil, errSuperseded
	}
	return index, nil
}

// Lag is a shard that keeps an answer from being complete.
type Lag struct {
	Shard string `json:"shard"`
	// Reason is "loading", "stale", "paused" or, in a scatter, "unanswered". Detail explains the last two.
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
	for _, index := range s.indexes[name] {
		if index.serving && (latest == nil || index.view.Generation > latest.view.Generation) {
			latest = index
		}
	}
	return latest
}

// generation compares definitions too: an index that was removed and added again starts its numbers anew.
func (s *storeState) generation(d *definition) *indexState {
	for _, index := range s.indexes[d.view.Name] {
		if index.view.Generation == d.view.Generation && index.keying == d.keying {
			return index
		}
	}
	return nil
}
