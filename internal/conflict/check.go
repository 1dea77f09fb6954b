package conflict

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
)

// parallelChecks is how many tables Check reads at once.
const parallelChecks = 4

// Check looks for conflicts between some shards. It reads all of a small table and a sample of a large one. It needs no
// setup and changes nothing. If a table fails, it returns the error together with the findings in the other tables.
func (f *Fleet) Check(ctx context.Context, shards []*source.Shard) ([]Finding, error) {
	sides, stored := make([]*side, len(shards)), make([][]storedFinding, len(shards))
	var describing errgroup.Group
	for i, shard := range shards {
		describing.Go(func() (err error) {
			if sides[i], err = describe(ctx, f.Config, shard, source.Pick{}); err != nil {
				return err
			}
			sides[i].beforeSetup = true
			stored[i], err = readFindings(ctx, shard)
			return err
		})
	}
	if err := describing.Wait(); err != nil {
		return nil, err
	}
	c := &checker{Fleet: f, placement: f.Placement.Placement(), sides: sides, known: map[string][]string{}}
	for _, r := range slices.Concat(stored...) {
		c.known[r.Table] = append(c.known[r.Table], r.Identities.texts()...)
	}
	tables := lists.FlatMap(sides, func(s *side) []string { return lists.Keys(s.catalogue) })
	err := parallel.Each(lists.Union(tables), parallelChecks, func(table string) error {
		return blame.On("table "+table, cmp.Or(c.checkKeyed(ctx, table), c.checkCopies(ctx, table)))
	})
	confirmed, unconfirmed := confirmCopies(ctx, c.suspects)
	for _, r := range confirmed {
		entry, _ := f.Config.Table(r.Table)
		c.findings = append(c.findings, r.finding(f.Config, entry.Reference))
	}
	slices.SortFunc(c.findings, func(a, b Finding) int { return cmp.Compare(a.String(), b.String()) })
	return c.findings, cmp.Or(err, unconfirmed)
}

// checker is the state of one Check.
type checker struct {
	*Fleet
	placement *control.Placement
	sides     []*side
	// known has, by table, the identities in the stored findings. They are always checked: a sample could miss them,
	// and they may have been fixed since.
	known map[string][]string

	mu       sync.Mutex
	findings []Finding
	suspects []*copies
}

// sample is the identities that were read from a table on one shard. share is the part of the table that was read, up
// to 1.
type sample struct {
	*side
	share      float64
	identities []string
}

func (c *checker) read(ctx context.Context, s *side, table string) (sample, error) {
	shapes := s.candidateRelations(table, c.placement, c.sides)
	size, err := s.size(ctx, shapes)
	read := sample{side: s, share: sampleShare(size)}
	if err != nil || size == 0 {
		return read, err
	}
	for _, shape := range shapes {
		r, err := narrow(shape)
		if err != nil {
			return read, err
		}
		if err := s.sample(ctx, r, read.share, r.collector(&read.identities)); err != nil {
			return read, err
		}
	}
	if read.share < 1 {
		read.identities = lists.Union(read.identities, c.known[table])
	}
	return read, nil
}

func (c *checker) checkKeyed(ctx context.Context, table string) error {
	var earlier []sample
	for _, s := range c.sides {
		read, err := c.read(ctx, s, table)
		if err != nil {
			return err
		}
		for owner, rows := range misplaced(c.placement, s.shard.Name, read.identities) {
			if err := c.confirm(ctx, findingKey{table, Misplaced, owner}, read, rows); err != nil {
				return err
			}
		}
		for _, other := range earlier {
			if err := c.checkPair(ctx, table, read, other); err != nil {
				return err
			}
		}
		earlier = append(earlier, read)
	}
	return nil
}

// checkPair looks for collisions between two shards. It takes the identities from the shard of which more was read, and
// looks them up on the other.
func (c *checker) checkPair(ctx context.Context, table string, a, b sample) error {
	if a.share < b.share {
		a, b = b, a
	}
	candidates := a.identities
	if b.share == 1 {
		candidates = intersect(candidates, b.identities)
	} else if a.share < 1 {
		candidates = lists.Union(candidates, b.identities)
	}
	theirs, err := b.held(ctx, table, candidates)
	if err != nil {
		return err
	}
	return c.confirm(ctx, findingKey{table, Collision, b.shard.Name}, a, theirs)
}

// confirm adds a finding for those of the identities that the sampled shard still holds.
func (c *checker) confirm(ctx context.Context, key findingKey, read sample, identities []string) error {
	held, err := read.held(ctx, key.Table, identities)
	if err != nil || len(held) == 0 {
		return err
	}
	r := storedFinding{findingKey: key, Identities: listOf(held), More: read.share < 1}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.findings = append(c.findings, r.finding(c.Config, read.shard.Name))
	return nil
}

func (c *checker) checkCopies(ctx context.Context, table string) error {
	entry, _ := c.Config.Table(table)
	captured := slices.IndexFunc(c.sides, func(s *side) bool { return s.shard.Name == entry.Reference })
	for i, other := range c.sides {
		if captured < 0 || i == captured {
			continue
		}
		suspect, err := c.findDiffering(ctx, table, c.sides[captured], other, c.known[table])
		if err != nil {
			return err
		}
		if suspect != nil {
			c.mu.Lock()
			c.suspects = append(c.suspects, suspect)
			c.mu.Unlock()
		}
	}
	return nil
}
