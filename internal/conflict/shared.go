package conflict

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// Every worker asks every other shard, so the questions grow with the square of the fleet. The workers of a process
// therefore share their queries. A query serves only those that joined it before it began, so its answer is as fresh as
// that of a worker's own.

const (
	// maxSharedQueries is how many of them run at once. The others gather questions meanwhile.
	maxSharedQueries = 8
	// describeInterval, times the number of shards, is the least time between two shared reads of one's catalogue. So a
	// process makes at most 50 a second, whatever the fleet's size.
	describeInterval = 20 * time.Millisecond
	// maxSharedIdentities is about how many identities a shared lookup holds at once.
	maxSharedIdentities = 20 * probeBatch
)

// sharedQuery answers several questions at once.
type sharedQuery[Q, A any] struct {
	questions []Q
	done      chan struct{}
	answer    A
	err       error
}

func (q *sharedQuery[Q, A]) await(ctx context.Context) (answer A, err error) {
	select {
	case <-q.done:
		return q.answer, q.err
	case <-ctx.Done():
		return answer, ctx.Err()
	}
}

// sharedQueries has, by subject, the queries that have yet to begin.
type sharedQueries[K comparable, Q, A any] struct {
	mu      sync.Mutex
	open    map[K]*sharedQuery[Q, A]
	running chan struct{}
}

// join adds a question to the subject's next query. If there is none, it plans one, which calls wait and then run.
func (s *sharedQueries[K, Q, A]) join(
	subject K, question Q, wait func(), run func([]Q) (A, error),
) *sharedQuery[Q, A] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open, s.running = map[K]*sharedQuery[Q, A]{}, make(chan struct{}, maxSharedQueries)
	}
	q := s.open[subject]
	if q == nil {
		q = &sharedQuery[Q, A]{done: make(chan struct{})}
		s.open[subject] = q
		go func() {
			defer close(q.done)
			wait()
			s.running <- struct{}{}
			defer func() { <-s.running }()
			s.mu.Lock()
			delete(s.open, subject)
			s.mu.Unlock()
			q.answer, q.err = run(q.questions)
		}()
	}
	q.questions = append(q.questions, question)
	return q
}

// describeShared reads a shard's catalogue, or at least the part that is picked.
func (f *Fleet) describeShared(ctx context.Context, shard string, pick source.Pick) *sharedQuery[source.Pick, *side] {
	ctx = context.WithoutCancel(ctx) // others may join, and each query has a timeout
	wait := func() {
		if last, ok := f.describedAt.Load(shard); ok {
			// With two shards there is no other worker to wait for.
			time.Sleep(time.Until(last.(time.Time).Add(time.Duration(len(f.Shards)-2) * describeInterval)))
		}
	}
	return f.describing.join(shard, pick, wait, func(picks []source.Pick) (*side, error) {
		f.describedAt.Store(shard, time.Now())
		return describe(ctx, f.Config, f.Shards[shard], source.Pick{
			Tables:  unionOrAll(picks, func(p source.Pick) []string { return p.Tables }),
			Tenants: unionOrAll(picks, func(p source.Pick) []string { return p.Tenants }),
		})
	})
}

// unionOrAll joins one list of each pick. An empty list picks everything.
func unionOrAll(picks []source.Pick, list func(source.Pick) []string) []string {
	if slices.ContainsFunc(picks, func(p source.Pick) bool { return len(list(p)) == 0 }) {
		return nil
	}
	return lists.Union(lists.FlatMap(picks, list))
}

// sideTable is a table as one read of a shard's catalogue has it.
type sideTable struct {
	*side
	table string
}

// probe is a worker's question: identities, grouped by their shard keys.
type probe struct {
	groups     map[string][]string
	identities int
}

// heldShared is side.held. Its answer also has the identities that other workers asked about.
func (f *Fleet) heldShared(ctx context.Context, of sideTable, p probe) *sharedQuery[probe, []string] {
	ctx = context.WithoutCancel(ctx)
	return f.probing.join(of, p, func() {}, func(probes []probe) (all []string, err error) {
		err = f.throttle(ctx, of.shard.Name, func() error {
			for len(probes) > 0 {
				gathered := map[string][]string{}
				for size := 0; size < maxSharedIdentities && len(probes) > 0; probes = probes[1:] {
					for key, group := range probes[0].groups {
						gathered[key] = append(gathered[key], group...)
					}
					size += probes[0].identities
				}
				held, err := of.heldOf(ctx, of.table, gathered)
				if err != nil {
					return err
				}
				all = append(all, held...)
			}
			return nil
		})
		return lists.Union(all), err
	})
}
