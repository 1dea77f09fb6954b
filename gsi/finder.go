package gsi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// ErrNoIndex means that no store serves an index of that name.
var ErrNoIndex = errors.New("no such index")

// errSuperseded means that a rebuild has replaced the generation that a lookup began with.
var errSuperseded = errors.New("the index is being replaced")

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
		f.stores[store.name] = &watchedStore{Store: store}
	}
	return f
}

// Find reads one store for each key.
func (f *Finder) Find(ctx context.Context, q Query) (*Answer, error) {
	if err := q.check(); err != nil {
		return nil, err
	}
	started := time.Now()
	since := started.Add(-stateLife)
	for attempt := 0; ; attempt++ {
		d, err := f.resolve(ctx, q.Index, since, attempt > 0)
		if err != nil {
			return nil, err
		}
		answer, err := f.find(ctx, q, d, started, since)
		if attempt == 2 || !errors.Is(err, errSuperseded) && !pg.Missing(err) {
			return answer, err
		}
		since = time.Now()
	}
}

// resolve gives the latest generation that any store is known to serve. A rebuild marks a generation
// as serving only once it is whole in all of its stores.
func (f *Finder) resolve(ctx context.Context, name string, since time.Time, ask bool) (*definition, error) {
	known := func(since time.Time) (d *definition) {
		for _, store := range f.stores {
			state := store.state.Load()
			if index := state.latestServing(name); index != nil && !state.asked.Before(since) && (d == nil || index.view.Generation > d.view.Generation) {
				d = index.definition
			}
		}
		return d
	}
	if d := known(time.Time{}); d != nil && !ask {
		return d, nil
	}
	// The first lookup settles for any store that knows the index, so that a dead one does not hold it up.
	answers := make(chan error, len(f.stores))
	for _, store := range f.stores {
		go func() {
			_, err := store.stateSince(ctx, since)
			answers <- store.named(err)
		}()
	}
	var failed error
	answered := false
	for range f.stores {
		err := <-answers
		failed, answered = errors.Join(failed, err), answered || err == nil
		if d := known(since); d != nil && !ask {
			return d, nil
		}
	}
	_, configured := f.config.GSI.Indexes[name]
	switch d := known(since); {
	case d != nil:
		return d, nil
	case !configured && (answered || failed == nil):
		return nil, ErrNoIndex
	case failed != nil:
		return nil, failed
	}
	return nil, fmt.Errorf("index %s is not set up: %w", name, pg.ErrNotSetUp)
}

func (w *watchedStore) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store %s: %w", w.name, err)
}

func (f *Finder) find(ctx context.Context, q Query, d *definition, started, since time.Time) (*Answer, error) {
	placement := f.placement.Placement()
	answer := &Answer{Results: make([]Result, len(q.Keys)), Epoch: placement.Epoch}
	byStore := map[string][]*Result{}
	for i, key := range q.Keys {
		if len(key) != len(d.Columns) {
			return nil, bad("index %s takes %d values for a key, for the columns %q, and got %d", q.Index, len(d.Columns), d.Columns, len(key))
		}
		parts := make([][]byte, len(key))
		for n, value := range key {
			parts[n] = []byte(value)
		}
		result := &answer.Results[i]
		result.key = d.appendKey(nil, parts)
		store := d.ring.Owner(result.key)
		byStore[store] = append(byStore[store], result)
	}
	err := inParallel(byStore, func(name string, results []*Result) error {
		store := f.stores[name]
		if store == nil {
			return fmt.Errorf("index %s is spread over store %s, which this process's configuration lacks", q.Index, name)
		}
		return store.named(store.find(ctx, q, d.view.Generation, results, started, since))
	})
	if err != nil {
		return nil, err
	}
	if f.config.Tables[d.view.Table].Reference == "" {
		for _, result := range answer.Results {
			for i := range result.Matches {
				if owner, placed := placement.Owner(result.Matches[i].ShardKey); placed {
					result.Matches[i].Shard = owner
				}
			}
		}
	}
	if q.Rows {
		return answer, f.rows.fetch(ctx, d, answer.Results)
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
