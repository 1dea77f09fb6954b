package credit_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/credit"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

const (
	maxLag    = 10 * time.Second
	chunkRows = 20_000
	narrowRow = credit.RowCost + 200
)

// record is a chunk in a simulated log of one partition.
type record struct {
	source   string
	position schema.Position
	// work is how long the store needs for it.
	work     time.Duration
	appended time.Time
}

// store consumes that log in batches, in the simulated time of a synctest bubble.
type store struct {
	ctx context.Context

	mu                    sync.Mutex
	log                   []record
	state                 checkpoint.State
	commits               schema.LSN
	frozen, down, loading bool
	worstLag, busy        time.Duration
}

func newStore(t *testing.T) *store {
	s := &store{ctx: t.Context(), state: checkpoint.State{Partitions: 1, Sources: map[string]*checkpoint.Source{}}}
	go func() {
		for retry.Sleep(s.ctx, time.Millisecond) == nil {
			s.applyBatch()
		}
	}()
	return s
}

func (s *store) with(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// applyBatch takes all that is in the log, which is the hardest case: credit then returns in lumps.
func (s *store) applyBatch() {
	var batch []record
	var work time.Duration
	s.with(func() {
		if !s.frozen {
			batch, s.log = s.log, nil
			s.state.Next++ // as a heartbeat does
		}
	})
	for _, r := range batch {
		work += r.work
	}
	if len(batch) == 0 || retry.Sleep(s.ctx, work) != nil {
		return
	}
	s.with(func() {
		s.busy, s.state.Sources = s.busy+work, maps.Clone(s.state.Sources)
		for _, r := range batch {
			s.state.Sources[r.source] = &checkpoint.Source{Highest: r.position}
			s.worstLag = max(s.worstLag, time.Since(r.appended))
		}
	})
}

// pool is that of one more process.
func (s *store) pool() *credit.Pool {
	read := func(context.Context) (checkpoint.Set, bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.down {
			return nil, false, errors.New("connection refused")
		}
		state := s.state
		return checkpoint.Set{0: &state}, !s.loading, nil
	}
	p := credit.NewPool([]credit.Target{{Name: "gsi.g1", Read: read}}, maxLag, zerolog.Nop())
	go p.Run(s.ctx)
	return p
}

// backfill publishes rows as fast as its credit allows, for a store that takes rate of them a second.
func (s *store) backfill(p *credit.Pool, source string, rows, rowCost, rate int) {
	for account := p.Account(source); rows > 0 && s.ctx.Err() == nil; {
		taken, _, _ := account.Take(s.ctx, chunkRows*narrowRow, time.Second)
		if taken == nil {
			continue
		}
		n := min(rows, max(1, taken.Size/rowCost))
		rows -= n
		time.Sleep(time.Duration(n) * time.Microsecond)
		r := record{source: source, work: time.Duration(n) * time.Second / time.Duration(rate), appended: time.Now()}
		s.with(func() {
			s.commits++
			r.position = schema.Position{Era: 1, Commit: s.commits}
			s.log = append(s.log, r)
		})
		taken.Publish(n*rowCost, []schema.Position{r.position})
	}
}

func (s *store) requireFreshThroughout(t *testing.T) {
	time.Sleep(3 * maxLag)
	s.with(func() {
		require.Empty(t, s.log)
		require.Less(t, s.worstLag, maxLag*3/4)
	})
}

func TestBackfillsKeepAStoreFreshAndBusy(t *testing.T) {
	for name, c := range map[string]struct{ processes, shards, rowCost, rate int }{
		"a fast store":         {1, 1, narrowRow, 200_000},
		"a slow store":         {1, 2, narrowRow, 2000},
		"wide rows":            {1, 2, 100 << 10, 50},
		"256 shards":           {4, 64, narrowRow, 100_000},
		"many, and slow store": {4, 64, narrowRow, 5000},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, started := newStore(t), time.Now()
				var backfills sync.WaitGroup
				for process := range c.processes {
					pool, rows := s.pool(), 40*c.rate/c.processes/c.shards
					for shard := range c.shards {
						source := fmt.Sprint(process, "/", shard)
						backfills.Go(func() { s.backfill(pool, source, rows, c.rowCost, c.rate) })
					}
				}
				backfills.Wait()
				took := time.Since(started)
				s.requireFreshThroughout(t)
				s.with(func() { require.Less(t, took, s.busy*11/10) })
			})
		})
	}
}

func TestABackfillThatTheStoreSkipsEarnsNoCreditForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		pool := s.pool()
		s.backfill(pool, "s1", 5_000_000, narrowRow, 900_000)
		s.backfill(pool, "s1", 100_000, narrowRow, 3000)
		s.requireFreshThroughout(t)
	})
}

func TestAShardThatHangsOrFailsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		pool := s.pool()
		lost, _, _ := pool.Account("failed").Take(t.Context(), 1<<30, time.Second)
		lost.Publish(1<<30, []schema.Position{{Era: 1, Commit: 1}})
		pool.Forget("failed")
		for range 4 {
			unread, _, _ := pool.Account("hung").Take(t.Context(), 1<<30, time.Second)
			require.NotNil(t, unread)
		}
		taken, _, _ := pool.Account("s1").Take(t.Context(), 1<<30, maxLag)
		require.NotNil(t, taken)
	})
}

func TestAStoppedStoreIsWaitedForOnlyForATime(t *testing.T) {
	for name, down := range map[string]bool{"its consumer is stuck": false, "it cannot be read": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(t)
				s.with(func() { s.frozen, s.down = true, down })
				pool, done := s.pool(), make(chan struct{})
				go func() {
					defer close(done)
					s.backfill(pool, "s1", 1_000_000, narrowRow, 100_000)
				}()
				time.Sleep(maxLag)
				s.with(func() { require.Less(t, len(s.log), 10) })
				taken, awaited, err := pool.Account("s2").Take(t.Context(), 1<<30, time.Second)
				require.NoError(t, err)
				require.Nil(t, taken)
				require.Equal(t, []string{"gsi.g1"}, awaited)
				<-done

				// Once it is back, the next backfill waits until it has caught up.
				s.with(func() { s.frozen, s.down = false, false })
				time.Sleep(maxLag / 2)
				s.backfill(pool, "s1", 100_000, narrowRow, 100_000)
				s.with(func() { require.Greater(t, s.busy, maxLag) })
			})
		})
	}
}

func TestAStoreThatServesNothingIsNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, started := newStore(t), time.Now()
		s.with(func() { s.frozen, s.loading = true, true })
		s.backfill(s.pool(), "s1", 1_000_000, narrowRow, 1000)
		require.Less(t, time.Since(started), maxLag/5)
	})
}

func TestAStoreThatWasLastReadWhileItLoadedIsWaitedForIfItCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t)
		s.with(func() { s.loading = true })
		pool := s.pool()
		s.backfill(pool, "s1", 1000, narrowRow, 100_000)
		time.Sleep(maxLag)
		s.with(func() { s.loading, s.frozen, s.down = false, true, true })
		go s.backfill(pool, "s1", 1_000_000, narrowRow, 100_000)
		time.Sleep(maxLag)
		s.with(func() { require.Less(t, len(s.log), 10) })
	})
}
