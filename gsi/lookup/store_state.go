package lookup

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// stateMaxAge is how long lookups reuse a storeState. An old one is never wrong: it only understates freshness.
const stateMaxAge = 250 * time.Millisecond

// storeState has the generations of each index in a store, and how fresh they are.
// Entries that are read after it are at least as fresh as it says.
type storeState map[string][]*indexState

// indexState is one generation of an index in one store.
type indexState struct {
	*store.Index
	serving, marked bool
	checkpoints     checkpoint.Set
	sources         []sourceState
	// asOf is the oldest of the sources' times.
	asOf time.Time
	// hasDoubts is set if any source has.
	hasDoubts bool
}

// sourceState is how far an index has got with one table on one shard.
type sourceState struct {
	// name is the shard's, and view the ID of the table's view.
	name, table, view string
	// The index has all that the shard committed before time, if it HasAllRows.
	time time.Time
	checkpoint.Coverage
}

// watchedStore is a store, with what concurrent requests share about it.
type watchedStore struct {
	*store.Store
	config  *config.Config
	state   traffic.Shared[storeState]
	readers traffic.Queue
	// tokenWaiters has a queue for each shard.
	tokenWaiters map[string]*traffic.Queue
	// unbrokenSince is store.Store.UnbrokenSince, and reached an end of the log that the store was found to have read.
	unbrokenSince traffic.Shared[time.Time]
	reached       atomic.Pointer[logEnd]
}

func watchStore(cfg *config.Config, s *store.Store) *watchedStore {
	limit, name := cfg.API.MaxWaiting, "store "+s.ShortName
	w := &watchedStore{
		Store: s, config: cfg,
		readers: traffic.Queue{What: name, Limit: limit}, tokenWaiters: map[string]*traffic.Queue{},
		state: traffic.Shared[storeState]{
			Ask: func(ctx context.Context, _ storeState) (storeState, error) { return readState(ctx, cfg, s) },
		},
	}
	w.unbrokenSince.Ask = func(ctx context.Context, _ time.Time) (time.Time, error) {
		since, _, err := s.UnbrokenSince(ctx) // if it is not known, it is the present
		return since, err
	}
	for shard := range cfg.Shards {
		w.tokenWaiters[shard] = &traffic.Queue{What: name + " to catch up with shard " + shard, Limit: limit}
	}
	return w
}

func readState(ctx context.Context, cfg *config.Config, s *store.Store) (storeState, error) {
	generations, err := s.Generations(ctx)
	if err != nil {
		return nil, err
	}
	checkpoints, err := managed.ReadCheckpoints(ctx, s)
	if err != nil {
		return nil, err
	}
	state := storeState{}
	for _, g := range generations {
		ix := &indexState{Index: g.Index, serving: g.Serving, marked: g.Marked, checkpoints: checkpoints}
		for _, table := range g.Tables() {
			ix.addSources(source.ShardsOf(cfg, table), table)
		}
		state[g.View.Name] = append(state[g.View.Name], ix)
	}
	return state, nil
}

func (ix *indexState) addSources(shards []string, table string) {
	view, recorded := ix.ViewOf(table)
	for _, name := range shards {
		from := sourceState{name: name, table: table, time: ix.checkpoints.Freshness(name).Time}
		if recorded {
			from.view, from.Coverage = view.ID(), ix.checkpoints.Coverage(view.ID(), name)
		}
		if len(ix.sources) == 0 || from.time.Before(ix.asOf) {
			ix.asOf = from.time
		}
		ix.sources, ix.hasDoubts = append(ix.sources, from), ix.hasDoubts || from.HasDoubts()
	}
}

func (ix *indexState) hasAllRowsOf(shard string) bool {
	return !slices.ContainsFunc(ix.sources, func(s sourceState) bool { return s.name == shard && !s.HasAllRows })
}

// stateOf gives this store's part of a generation, from a state that was read no earlier than since.
func (w *watchedStore) stateOf(ctx context.Context, d *index.Definition, since time.Time) (*indexState, error) {
	state, err := w.state.Since(ctx, since)
	if err != nil {
		return nil, err
	}
	if time.Since(state.Asked) > stateMaxAge/2 {
		w.state.Refresh() // early, so that a steady flow of lookups never waits for it
	}
	generations := state.Value[d.View.Name]
	i := slices.IndexFunc(generations, func(ix *indexState) bool { return ix.SameGeneration(d) })
	if i < 0 || slices.ContainsFunc(generations, func(ix *indexState) bool { return ix.serving && ix.NewerThan(d) }) {
		return nil, store.ErrSuperseded
	}
	return generations[i], nil
}

// freshness is stateOf, with the shards that keep the index from being complete for a request.
// It reports a shard only from a state that was read after the request started.
func (w *watchedStore) freshness(
	ctx context.Context, d *index.Definition, since, started time.Time, maxStaleness time.Duration,
) (*indexState, []Lag, error) {
	freshSince := started.Add(-maxStaleness)
	ix, err := w.stateOf(ctx, d, since)
	if err == nil && len(ix.lagging(freshSince)) > 0 {
		ix, err = w.stateOf(ctx, d, started)
	}
	if err != nil {
		return nil, nil, err
	}
	return ix, ix.lagging(freshSince), nil
}

func (ix *indexState) lagging(freshSince time.Time) (lags []Lag) {
	for _, s := range ix.sources {
		switch {
		case s.Paused != "":
			lags = addLag(lags, Lag{s.name, "paused", s.Paused})
		case !s.HasAllRows:
			lags = addLag(lags, Lag{Shard: s.name, Reason: "loading"})
		case s.time.Before(freshSince):
			lags = addLag(lags, Lag{Shard: s.name, Reason: "stale"})
		}
	}
	return lags
}

// addLag keeps one for each shard.
func addLag(lags []Lag, lag Lag) []Lag {
	if slices.ContainsFunc(lags, func(known Lag) bool { return known.Shard == lag.Shard }) {
		return lags
	}
	return append(lags, lag)
}

// addLoading returns the lags, and one more for each other source that is selected. It leaves the given list as it is.
func (ix *indexState) addLoading(lags []Lag, selected func(*sourceState) bool) []Lag {
	for i := range ix.sources {
		if s := &ix.sources[i]; selected(s) {
			lags = addLag(slices.Clip(lags), Lag{Shard: s.name, Reason: "loading"})
		}
	}
	return lags
}

// addDoubts adds to the lags each shard that may no longer have one of the matches as it is.
func (ix *indexState) addDoubts(lags []Lag, matches []index.Match) []Lag {
	if !ix.hasDoubts {
		return lags
	}
	return ix.addLoading(lags, func(s *sourceState) bool {
		return s.HasDoubts() && slices.ContainsFunc(matches, func(m index.Match) bool {
			return m.Shard == s.name && cmp.Or(m.Table, s.table) == s.table && s.Doubts(cmp.Or(m.LongID, m.ID))
		})
	})
}

// Loading gives the lags of an index that lacks rows of all the shards of its tables.
func Loading(cfg *config.Config, tables []string, detail string) []Lag {
	shards := lists.Union(lists.FlatMap(tables, func(table string) []string { return source.ShardsOf(cfg, table) }))
	return lists.Map(shards, func(shard string) Lag { return Lag{shard, "loading", detail} })
}
