package conflict

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
)

// checkWidth is how many tables Check reads at once.
const checkWidth = 4

// Check looks for conflicts between some shards by reading them: small tables whole, and a sample of large ones.
// It needs no setup and changes nothing. With an error, it gives what it found in the other tables.
func (f *Fleet) Check(ctx context.Context, shards []*source.Shard) ([]Finding, error) {
	cfg := f.Config
	c := &checker{
		Fleet: f, placement: f.Placement.Placement(), sides: make([]*side, len(shards)), known: map[string][]string{},
	}
	g := new(errgroup.Group)
	for i, shard := range shards {
		g.Go(func() (err error) {
			if c.sides[i], err = describe(ctx, cfg, shard, source.Pick{}); err != nil {
				return err
			}
			c.sides[i].beforeSetup = true
			records, err := readRecords(ctx, shard)
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, r := range records {
				c.known[r.Table] = append(c.known[r.Table], r.Identities.texts()...)
			}
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	var tables []string
	for _, s := range c.sides {
		tables = union(tables, slices.Collect(maps.Keys(s.catalogue)))
	}
	g = new(errgroup.Group)
	g.SetLimit(checkWidth)
	for _, table := range tables {
		g.Go(func() error {
			if err := cmp.Or(c.checkKeyed(ctx, table), c.checkCopies(ctx, table)); err != nil {
				return fmt.Errorf("table %s: %w", table, err)
			}
			return nil
		})
	}
	err := g.Wait()
	records, unconfirmed := confirmCopies(ctx, c.suspects)
	for _, r := range records {
		entry, _ := cfg.Table(r.Table)
		c.findings = append(c.findings, r.finding(cfg, entry.Reference))
	}
	slices.SortFunc(c.findings, func(a, b Finding) int { return cmp.Compare(a.String(), b.String()) })
	return c.findings, cmp.Or(err, unconfirmed)
}

type checker struct {
	*Fleet
	placement *control.Placement
	sides     []*side
	// known has, by table, the rows of the stored findings. A sample could miss them, and they may have been mended.
	known map[string][]string

	mu       sync.Mutex
	findings []Finding
	suspects []*copies
}

// reading is the identities in a share of one shard's table.
type reading struct {
	*side
	share      float64
	identities []string
}

func (c *checker) read(ctx context.Context, s *side, table string) (reading, error) {
	shapes := s.suspects(table, c.placement, c.sides)
	size, err := s.size(ctx, shapes)
	read := reading{side: s, share: sampled(size)}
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
		read.identities = union(read.identities, c.known[table])
	}
	return read, nil
}

func (c *checker) checkKeyed(ctx context.Context, table string) error {
	var earlier []reading
	for _, s := range c.sides {
		read, err := c.read(ctx, s, table)
		if err != nil {
			return err
		}
		for owner, rows := range misplaced(c.placement, s.shard.Name, read.identities) {
			if err := c.confirm(ctx, subject{table, Misplaced, owner}, read, rows); err != nil {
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

// checkPair looks up the rows of the side that was read more fully on the other.
func (c *checker) checkPair(ctx context.Context, table string, a, b reading) error {
	if a.share < b.share {
		a, b = b, a
	}
	candidates := a.identities
	if b.share == 1 {
		candidates, _ = split(candidates, b.identities)
	} else if a.share < 1 {
		candidates = union(candidates, b.identities)
	}
	theirs, err := b.held(ctx, table, candidates)
	if err != nil {
		return err
	}
	return c.confirm(ctx, subject{table, Collision, b.shard.Name}, a, theirs)
}

// confirm makes a finding of those of the identities that the shard still holds.
func (c *checker) confirm(ctx context.Context, about subject, read reading, identities []string) error {
	held, err := read.held(ctx, about.Table, identities)
	if err != nil || len(held) == 0 {
		return err
	}
	r := record{subject: about, Identities: listOf(held), More: read.share < 1}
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
		suspect, err := c.suspectCopies(ctx, table, c.sides[captured], other, c.known[table])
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
