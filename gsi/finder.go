package gsi

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
)

// Finder answers lookups. It is safe for concurrent use.
type Finder struct {
	config    *config.Config
	stores    map[string]*watchedStore
	placement *control.Watcher
	rows      *rowFetcher
}

// NewFinder reads the stores given, and the shards only for rows.
func NewFinder(cfg *config.Config, stores []*Store, shards source.Shards, placement *control.Watcher) *Finder {
	f := &Finder{config: cfg, stores: map[string]*watchedStore{}, placement: placement, rows: &rowFetcher{config: cfg, shards: shards}}
	for _, store := range stores {
		f.stores[store.name] = watch(store)
	}
	return f
}

// Find reads one store for each key.
func (f *Finder) Find(ctx context.Context, q Query) (answer *Answer, err error) {
	s, err := newSearch(q)
	if err != nil {
		return nil, err
	}
	err = f.withIndex(ctx, q.Index, func(d *definition, since time.Time) (err error) {
		s.size.Store(0)
		answer, err = f.find(ctx, s, d, since)
		return err
	})
	return answer, err
}

func (f *Finder) store(d *definition, name string) (*watchedStore, error) {
	if store := f.stores[name]; store != nil {
		return store, nil
	}
	return nil, fmt.Errorf("index %s is spread over store %s, which this process's configuration lacks", d.view.Name, name)
}

func (f *Finder) find(ctx context.Context, s *search, d *definition, since time.Time) (*Answer, error) {
	answer := &Answer{Results: make([]Result, len(s.Keys))}
	byStore := map[string][]*Result{}
	for i, key := range s.Keys {
		result := &answer.Results[i]
		var err error
		if result.key, err = d.storedKey(key); err != nil {
			return nil, err
		}
		store := d.storeOf(result.key)
		byStore[store] = append(byStore[store], result)
	}
	err := inParallel(byStore, func(name string, results []*Result) error {
		store, err := f.store(d, name)
		if err != nil {
			return err
		}
		return store.named(store.find(ctx, s, d, results, since))
	})
	if err != nil {
		return nil, err
	}
	placement := f.placement.Placement()
	answer.Epoch = placement.Epoch
	if f.config.Tables[d.view.Table].Reference == "" {
		for _, result := range answer.Results {
			for i := range result.Matches {
				if owner, placed := placement.Owner(result.Matches[i].ShardKey); placed {
					result.Matches[i].Shard = owner
				}
			}
		}
	}
	if s.Rows {
		return answer, f.rows.fetch(ctx, s, d, answer.Results)
	}
	return answer, nil
}

// inParallel spares the goroutine in the usual case of one.
func inParallel[V any](work map[string]V, do func(string, V) error) error {
	var g errgroup.Group
	for name, value := range work {
		if len(work) == 1 {
			return do(name, value)
		}
		g.Go(func() error { return do(name, value) })
	}
	return g.Wait()
}
