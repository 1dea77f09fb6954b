package gsi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
)

// ErrNoIndex means that no store serves an index of that name.
var ErrNoIndex = errors.New("no such index")

// errSuperseded means that a rebuild has replaced the generation that a request began with.
var errSuperseded = errors.New("the index is being replaced")

// withIndex works on the generation that is served, and again on the next if a rebuild replaces it meanwhile.
// The work may use what stores have said since the time that it is given.
func (f *Finder) withIndex(ctx context.Context, name string, work func(d *definition, since time.Time) error) (err error) {
	d, since := f.known(name, time.Time{}), time.Now().Add(-stateLife)
	var replaced *definition
	for range 3 {
		if d == nil {
			if d, err = f.resolve(ctx, name, since, replaced); err != nil {
				return err
			}
		}
		if err = work(d, since); err == nil || !errors.Is(err, errSuperseded) && !pg.Missing(err) {
			break
		}
		d, replaced, since = nil, d, time.Now()
	}
	return err
}

// locate gives a key's stored form and its store.
func (f *Finder) locate(d *definition, values []string) ([]byte, *watchedStore, error) {
	key, err := d.storedKey(values)
	if err != nil {
		return nil, nil, err
	}
	name := d.storeOf(key)
	if f.stores[name] == nil {
		return nil, nil, fmt.Errorf("index %s is spread over store %s, which this process's configuration lacks", d.view.Name, name)
	}
	return key, f.stores[name], nil
}

// known gives the latest generation that any store is known to serve. A rebuild marks a generation
// as serving only once it is whole in all of its stores.
func (f *Finder) known(name string, since time.Time) (d *definition) {
	for _, store := range f.stores {
		if state := store.state.latest.Load(); state != nil && !state.asked.Before(since) {
			if index := state.value.latestServing(name); index != nil && (d == nil || index.view.Generation > d.view.Generation) {
				d = index.definition
			}
		}
	}
	return d
}

// resolve asks every store, but settles for the first with news, so that a dead one does not hold it up.
func (f *Finder) resolve(ctx context.Context, name string, since time.Time, replaced *definition) (*definition, error) {
	answers := make(chan error, len(f.stores))
	for _, store := range f.stores {
		go func() {
			_, err := store.state.since(ctx, since)
			answers <- store.named(err)
		}()
	}
	var failed error
	answered := false
	for range f.stores {
		err := <-answers
		failed, answered = errors.Join(failed, err), answered || err == nil
		if d := f.known(name, since); d != nil && (replaced == nil || d.view.Generation > replaced.view.Generation) {
			return d, nil
		}
	}
	_, configured := f.config.GSI.Indexes[name]
	switch d := f.known(name, since); {
	case d != nil:
		return d, nil
	case !configured && (answered || failed == nil):
		return nil, ErrNoIndex
	case failed != nil:
		return nil, failed
	}
	return nil, fmt.Errorf("index %s is not set up: %w", name, pg.ErrNotSetUp)
}
