package lookup

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/pg"
)

// Location is where one key belongs in the generation that is served.
// It lets package claims take the steps of a lookup one at a time.
type Location struct {
	// Key is in its stored form.
	Key   string
	Store *store.Store

	finder     *Finder
	watched    *watchedStore
	definition *index.Definition
	since      time.Time
}

// AtKey runs work at a key's Location. If work fails with store.ErrSuperseded, it runs again in the new generation.
func (f *Finder) AtKey(ctx context.Context, name string, values []string, work func(*Location) error) error {
	return f.withGeneration(ctx, name, func(d *index.Definition, since time.Time) error {
		printed, err := store.Spell(ctx, f.spellers, func(ctx context.Context, server pg.Querier) ([][]string, error) {
			return d.Print(ctx, server, [][]string{values})
		})
		if err != nil {
			return err
		}
		key, w, err := f.locate(d, printed[0])
		if err != nil {
			return err
		}
		if !d.Unique {
			since = time.Now() // a claim must not be refused if a rebuild has just made the index unique
		}
		return work(&Location{Key: string(key), Store: w.Store, finder: f, watched: w, definition: d, since: since})
	})
}

// Index gives the store's part of the generation. It may have to ask the store.
func (l *Location) Index(ctx context.Context) (*store.Index, error) {
	ix, err := l.watched.stateOf(ctx, l.definition, l.since)
	if err != nil {
		return nil, l.Store.Blame(err)
	}
	return ix.Index, nil
}

// Await waits for the tokens' writes. It then lists the shards that keep the index from being complete
// for a request that started at a time.
func (l *Location) Await(
	ctx context.Context, tokens Tokens, started time.Time, maxStaleness time.Duration,
) ([]Lag, error) {
	if err := l.finder.awaitTokens(ctx, l.watched, l.definition, tokens); err != nil {
		return nil, err
	}
	ix, lagging, err := l.watched.freshness(ctx, l.definition, l.since, started, maxStaleness)
	if err != nil {
		return nil, l.Store.Blame(err)
	}
	// Rows that come with a partition have claimed nothing.
	return ix.addLoading(lagging, func(s *sourceState) bool { return s.Arriving }), nil
}

// CatchUp waits until the store has all that the index's shards have committed so far.
func (l *Location) CatchUp(ctx context.Context) error {
	now := time.Now()
	return l.finder.eachSource(l.definition.Tables(), func(shard *watchedShard, table string) error {
		end, err := shard.walEnd.Since(ctx, now)
		if err != nil {
			return shard.blame(err)
		}
		captureStart, err := shard.awaitCaptureStart(ctx, table)
		if err != nil {
			return err
		}
		return l.watched.awaitLSN(ctx, l.definition, shard, max(end.Value.LSN, captureStart))
	})
}
