package conflict

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// copies compares the captured copy of a reference table, which is side 0, with another shard's copy. It compares the
// captured columns that both have.
type copies struct {
	sides     [2]*side
	relations [2]relation
	columns   []string
	// sampled is set if only a part of the rows was compared.
	sampled bool
	// differing has, by identity, the rows that differed in the last comparison.
	differing map[string]rowSums
}

// rowSums is a hash of a row in each copy, or 0 in one that lacks it.
type rowSums [2]uint64

// pairCopies returns nil if there is nothing to compare. That includes an empty copy on the other shard, which has no
// rows for the targets to lack.
func pairCopies(ctx context.Context, cfg *config.Config, table string, captured, other *side) (*copies, error) {
	entry, _ := cfg.Table(table)
	shapes := slices.Concat(captured.catalogue[table], other.catalogue[table])
	if entry.Reference != captured.shard.Name || len(shapes) != 2 ||
		shapes[0].Problem+shapes[1].Problem != "" || !slices.Equal(shapes[0].PrimaryKey, shapes[1].PrimaryKey) {
		return nil, nil
	}
	if has, err := other.hasRows(ctx, shapes[1:]); err != nil || !has {
		return nil, err
	}
	c := &copies{sides: [2]*side{captured, other}}
	c.columns = intersect(shapes[0].CapturedNames(), shapes[1].CapturedNames())
	for i, shape := range shapes {
		var err error
		if c.relations[i], err = narrow(shape, c.columns...); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// compare reads each copy with the given function, and keeps the rows that differ.
func (c *copies) compare(read func(s *side, r relation, visit func(schema.Tuple)) error) error {
	rows := map[string]rowSums{}
	for i, r := range c.relations {
		places := lists.Map(c.columns, r.table.Index)
		var hash maphash.Hash
		err := read(c.sides[i], r, func(row schema.Tuple) {
			hash.SetSeed(hashSeed)
			for _, place := range places {
				HashValue(&hash, row[place])
			}
			identity := r.identity(row)
			sums := rows[identity]
			sums[i] = hash.Sum64() | 1
			rows[identity] = sums
		})
		if err != nil {
			return err
		}
	}
	maps.DeleteFunc(rows, func(_ string, sums rowSums) bool { return sums[0] == sums[1] })
	c.differing = rows
	return nil
}

// HashValue adds a column's value to the hash of a row. It tells NULL from empty text, and includes the length so that
// text cannot shift from one column to the next unnoticed.
func HashValue(hash *maphash.Hash, value []byte) {
	maphash.WriteComparable(hash, value == nil)
	maphash.WriteComparable(hash, len(value))
	_, _ = hash.Write(value) // it cannot fail
}

func (c *copies) compareRows(ctx context.Context, identities []string) error {
	return c.compare(func(s *side, r relation, visit func(schema.Tuple)) error {
		return s.fetch(ctx, r, identities, visit)
	})
}

// compareSamples compares all rows of small copies. The samples of large copies have different rows, so it takes the
// rows that are in either, and the known ones, and compares those by identity.
func (c *copies) compareSamples(ctx context.Context, known []string) error {
	err := c.compare(func(s *side, r relation, visit func(schema.Tuple)) error {
		size, err := s.size(ctx, []*source.Shape{r.Shape})
		if err != nil {
			return err
		}
		c.sampled = c.sampled || sampleShare(size) < 1
		return s.sample(ctx, r, sampleShare(size), visit)
	})
	if err != nil || !c.sampled {
		return err
	}
	return c.compareRows(ctx, lists.Union(c.identities(), known))
}

func (c *copies) identities() []string { return lists.Keys(c.differing) }
