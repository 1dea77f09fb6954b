package verify

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardstream/shardstream/sink"
)

const (
	// A view's buckets take 8 MiB. So many keep the rows that live writes touch from making suspects of most others.
	buckets = 1 << 20
	// maxCollected bounds the rows that one pass holds. More differing buckets take more passes.
	maxCollected = 500_000
)

var seed = maphash.MakeSeed()

func bucketOf(item sink.Item) uint32 { return uint32(maphash.String(seed, item.Identity) % buckets) }

// sum gives, for each view, the buckets in which it differs from the shards.
func (c *Comparison) sum(ctx context.Context) (differing [][]uint32, err error) {
	sums, all := make([][]atomic.Int64, len(c.Views)), make([]int, len(c.Views))
	for i := range c.Views {
		sums[i], all[i] = make([]atomic.Int64, buckets), i
	}
	rows, err := c.scan(ctx, "comparing", all, func(view int, item sink.Item, sign int64) {
		sums[view][bucketOf(item)].Add(sign * int64(maphash.Comparable(seed, [2]uint64{maphash.String(seed, item.Identity), item.Digest})))
	})
	c.Rows.Store(rows)
	differing = make([][]uint32, len(c.Views))
	for i := range sums {
		for bucket := range sums[i] {
			if sums[i][bucket].Load() != 0 {
				differing[i] = append(differing[i], uint32(bucket))
			}
		}
	}
	return differing, err
}

// collection is one view's items in the buckets of a pass. Those that both sides have cancel out.
type collection struct {
	buckets []bool
	mu      sync.Mutex
	balance map[[2]string]*tally
}

type tally struct {
	item sink.Item
	sum  uint64
}

// collect takes some of the differing buckets off the lists, and gives the rows in them that differ.
func (c *Comparison) collect(ctx context.Context, differing [][]uint32) ([][]*Difference, error) {
	var picked []int
	for i := range differing {
		if len(differing[i]) > 0 {
			picked = append(picked, i)
		}
	}
	share := max(1, maxCollected/len(picked)/int(1+c.Rows.Load()/buckets))
	collections := make([]collection, len(c.Views))
	for _, i := range picked {
		collections[i].buckets, collections[i].balance = make([]bool, buckets), map[[2]string]*tally{}
		taken := min(share, len(differing[i]))
		for _, bucket := range differing[i][:taken] {
			collections[i].buckets[bucket] = true
		}
		differing[i] = differing[i][taken:]
	}
	_, err := c.scan(ctx, "narrowing down", picked, func(view int, item sink.Item, sign int64) { collections[view].add(item, sign) })
	suspects := make([][]*Difference, len(c.Views))
	for _, i := range picked {
		suspects[i] = collections[i].suspects()
	}
	return suspects, err
}

func (c *collection) add(item sink.Item, sign int64) {
	if !c.buckets[bucketOf(item)] {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]string{item.Identity, item.Place}
	t := c.balance[key]
	if t == nil {
		// A view with far more rows than the shards must not fill memory. Its differences are truncated anyway.
		if len(c.balance) >= 2*maxCollected {
			return
		}
		t = &tally{item: item}
		c.balance[key] = t
	}
	if t.sum += uint64(sign) * (item.Digest<<1 | 1); t.sum == 0 {
		delete(c.balance, key)
	}
}

func (c *collection) suspects() []*Difference {
	byIdentity := map[string]*Difference{}
	for _, t := range c.balance {
		d := byIdentity[t.item.Identity]
		if d == nil {
			d = &Difference{Identity: t.item.Identity}
			byIdentity[d.Identity] = d
		}
		d.places = append(d.places, t.item)
	}
	return slices.Collect(maps.Values(byIdentity))
}
