package gsi

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
)

// Finder answers lookups and claims. It is safe for concurrent use.
type Finder struct {
	config    *config.Config
	stores    map[string]*watchedStore
	shards    map[string]*watchedShard
	placement *control.Watcher
	refresh   shared[struct{}]
	history   shared[*history]
	// handing admits one handover of claims at a time.
	handing chan struct{}
}

// NewFinder reads the stores given. A plain lookup asks no shard.
func NewFinder(cfg *config.Config, stores []*Store, shards source.Shards, placement *control.Watcher) *Finder {
	f := &Finder{
		config: cfg, stores: map[string]*watchedStore{}, shards: map[string]*watchedShard{}, placement: placement, handing: make(chan struct{}, 1),
	}
	f.refresh.ask = func(ctx context.Context) (struct{}, error) { return struct{}{}, placement.Refresh(ctx) }
	f.history.ask = f.readHistory
	for _, store := range stores {
		f.stores[store.name] = watchStore(store)
	}
	for name, shard := range shards {
		f.shards[name] = watchShard(cfg, shard)
	}
	return f
}

// Find reads one store for each key, unless the query scatters.
func (f *Finder) Find(ctx context.Context, q Query) (answer *Answer, err error) {
	s, err := newSearch(q)
	if err != nil {
		return nil, err
	}
	if s.tokens, err = f.latestTokens(q.After); err != nil {
		return nil, err
	}
	if q.Scatter {
		return f.scatter(ctx, s)
	}
	err = f.withIndex(ctx, q.Index, func(d *definition, since time.Time) (err error) {
		s.size.Store(0)
		answer, err = f.find(ctx, s, d, since)
		return err
	})
	return answer, err
}

func (f *Finder) find(ctx context.Context, s *search, d *definition, since time.Time) (*Answer, error) {
	answer := &Answer{Results: make([]Result, len(s.Keys))}
	byStore := map[*watchedStore][]*Result{}
	for i, values := range s.Keys {
		key, store, err := f.locate(d, values)
		if err != nil {
			return nil, err
		}
		answer.Results[i].key, byStore[store] = key, append(byStore[store], &answer.Results[i])
	}
	err := inParallel(byStore, func(store *watchedStore, results []*Result) error {
		if err := f.awaitTokens(ctx, store, d, s.tokens); err != nil {
			return err
		}
		return store.named(store.find(ctx, s, d, results, since))
	})
	if err != nil {
		return nil, err
	}
	owners := f.owners(ctx, s)
	answer.Epoch = owners.Epoch
	for n := range answer.Results {
		result := &answer.Results[n]
		for i := range result.Matches {
			match := &result.Matches[i]
			if match.Shard, err = owners.of(ctx, match, result); err != nil {
				return nil, err
			}
		}
	}
	if s.Rows {
		return answer, f.fetchRows(ctx, s, d, answer.Results)
	}
	return answer, nil
}

// inParallel spares the goroutine in the usual case of one.
func inParallel[K comparable, V any](work map[K]V, do func(K, V) error) error {
	if len(work) == 1 {
		for key, value := range work {
			return do(key, value)
		}
	}
	var g errgroup.Group
	for key, value := range work {
		g.Go(func() error { return do(key, value) })
	}
	return g.Wait()
}
