package lookup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/pg"
)

// ErrNoIndex means that no store serves an index of that name.
var ErrNoIndex = errors.New("no such index")

// withGeneration runs work on the generation that is served, and again on the next one if a rebuild replaces it
// meanwhile. The work may use any storeState that was read since the time that it is given.
func (f *Finder) withGeneration(
	ctx context.Context, name string, work func(d *index.Definition, since time.Time) error,
) (err error) {
	d, since := f.knownGeneration(name, time.Time{}), time.Now().Add(-stateMaxAge)
	var replaced *index.Definition
	for range 3 {
		if d == nil {
			if d, err = f.askForGeneration(ctx, name, since, replaced); err != nil {
				return err
			}
		}
		if err = work(d, since); err == nil || !errors.Is(err, store.ErrSuperseded) && !pg.Missing(err) {
			break
		}
		d, replaced, since = nil, d, time.Now()
	}
	return err
}

// knownGeneration gives the newest generation that any store has said it serves, in a state read since a time.
// One store's word is enough, since a rebuild marks a generation as serving only once it is complete in all of them.
func (f *Finder) knownGeneration(name string, since time.Time) (newest *index.Definition) {
	for _, w := range f.stores {
		state := w.state.Latest()
		for _, ix := range state.Value[name] {
			if ix.serving && ix.NewerThan(newest) && !state.Asked.Before(since) {
				newest = ix.Definition
			}
		}
	}
	return newest
}

// askForGeneration asks every store. It returns as soon as one names a generation newer than the replaced one,
// so that a dead store does not hold it up.
func (f *Finder) askForGeneration(
	ctx context.Context, name string, since time.Time, replaced *index.Definition,
) (*index.Definition, error) {
	answers := make(chan error, len(f.stores))
	for _, w := range f.stores {
		go func() {
			_, err := w.state.Since(ctx, since)
			answers <- w.Blame(err)
		}()
	}
	var failed error
	answered := false
	for range f.stores {
		err := <-answers
		failed, answered = errors.Join(failed, err), answered || err == nil
		if d := f.knownGeneration(name, since); d != nil && d.NewerThan(replaced) {
			return d, nil
		}
	}
	_, configured := f.config.GSI.Indexes[name]
	switch d := f.knownGeneration(name, since); {
	case d != nil:
		return d, nil
	case !configured && (answered || failed == nil):
		return nil, ErrNoIndex
	case failed != nil:
		return nil, failed
	}
	return nil, fmt.Errorf("index %s is not set up: %w", name, pg.ErrNotSetUp)
}

// locate gives the stored form and the store of a key from index.Definition.Print.
func (f *Finder) locate(d *index.Definition, printed []string) ([]byte, *watchedStore, error) {
	key := d.StoredKey(printed)
	name := d.StoreOf(key)
	if f.stores[name] == nil {
		return nil, nil, fmt.Errorf(
			"index %s is spread over store %s, which this process's configuration lacks", d.View.Name, name)
	}
	return key, f.stores[name], nil
}
