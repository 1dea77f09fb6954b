// Package lookup answers the question "which rows have this key, and on which shards are they?" from the index stores.
//
// Read finder.go first. A lookup takes these steps:
//
//  1. It picks the generation of the index that is served, reads the keys and the cursor as that does (cursor.go),
//     and finds each key's store (resolve.go).
//  2. It waits until the store has the writes that the caller's tokens name (await.go).
//  3. It notes how fresh the store is (store_state.go), and then reads the entries (pages.go).
//  4. It corrects each match's shard for moves (owners.go).
//  5. If asked to, it reads each row back from its shard (rows.go).
//
// A scatter-gather lookup asks every shard and no store (scatter.go). Package claims uses the first steps through
// location.go.
package lookup

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Finder answers lookups. It is safe for concurrent use.
type Finder struct {
	// Shards are those that NewFinder was given.
	Shards source.Shards

	config *config.Config
	stores map[string]*watchedStore
	// spellers are the same stores, for store.Spell.
	spellers  []*store.Store
	watched   map[string]*watchedShard
	placement *control.Watcher
	// placementRefresh makes the watcher read the placement again.
	placementRefresh traffic.Shared[struct{}]
	history          traffic.Shared[*history]
	logEnd           traffic.Shared[[]broker.Span]
}

// NewFinder reads the stores given. The shards are only asked for tokens, rows and scatter-gather, and Kafka
// only for claims in an index that lags.
func NewFinder(
	cfg *config.Config, stores []*store.Store, shards source.Shards, kafka *broker.Client, placement *control.Watcher,
) *Finder {
	f := &Finder{
		Shards: shards, config: cfg, placement: placement, spellers: stores,
		stores: map[string]*watchedStore{}, watched: map[string]*watchedShard{},
		placementRefresh: traffic.Shared[struct{}]{
			Ask: func(ctx context.Context, none struct{}) (struct{}, error) { return none, placement.Refresh(ctx) },
		},
	}
	f.history.Ask = f.readHistory
	f.logEnd.Ask = func(ctx context.Context, _ []broker.Span) ([]broker.Span, error) {
		return kafka.Spans(ctx, kafka.Changes)
	}
	for _, s := range stores {
		f.stores[s.ShortName] = watchStore(cfg, s)
	}
	for name, shard := range shards {
		f.watched[name] = watchShard(cfg, shard)
	}
	return f
}

// Find answers a query. It reads one store for each key, unless the query scatters.
func (f *Finder) Find(ctx context.Context, q Query) (answer *Answer, err error) {
	tokens, badToken := f.CheckTokens(q.After)
	if err := cmp.Or(q.check(), badToken, f.placement.Doubt()); err != nil {
		return nil, err
	}
	s := newSearch(q, tokens)
	if q.Scatter {
		return f.scatter(ctx, s)
	}
	err = f.withGeneration(ctx, q.Index, func(d *index.Definition, since time.Time) (err error) {
		answer, err = f.answerFromIndex(ctx, s, d, since)
		return err
	})
	return answer, err
}

// answerFromIndex answers from one generation. It may use what the stores have said of themselves since a time.
func (f *Finder) answerFromIndex(
	ctx context.Context, s *search, d *index.Definition, since time.Time,
) (*Answer, error) {
	r, err := store.Spell(ctx, f.spellers, func(ctx context.Context, server pg.Querier) (request, error) {
		return s.readFor(ctx, server, d)
	})
	if err != nil {
		return nil, err
	}
	answer := &Answer{Results: make([]Result, len(s.Keys))}
	byStore := map[*watchedStore][]*Result{}
	for i, values := range r.printed {
		key, w, err := f.locate(d, values)
		if err != nil {
			return nil, err
		}
		answer.Results[i].page = store.Page{
			Key: key, Window: r.page, Descending: s.Order == Descending, Limit: s.Limit, Memory: s.Memory,
		}
		byStore[w] = append(byStore[w], &answer.Results[i])
	}
	err = inParallel(byStore, func(w *watchedStore, results []*Result) error {
		if err := f.awaitTokens(ctx, w, d, s.tokens); err != nil {
			return err
		}
		return w.fillAfterTokens(ctx, s, d, results, since)
	})
	if err != nil {
		return nil, err
	}
	owners := f.owners(ctx, s)
	answer.Epoch = owners.Epoch
	for n := range answer.Results {
		result := &answer.Results[n]
		for i := range result.Matches {
			if result.Matches[i].Shard, err = owners.shardOf(ctx, &result.Matches[i], result); err != nil {
				return nil, err
			}
		}
	}
	if s.Rows {
		return answer, f.fetchRows(ctx, s, d, r.inRange, answer.Results)
	}
	return answer, nil
}

// inParallel waits for all the work, and gives the first error. In the usual case of one item it starts no goroutine.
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
