package compare

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// A view's buckets take up to 8 MiB. With so many, a row that is being written shares its bucket with few others.
	buckets = 1 << 20
	// maxCollected bounds the rows that one pass holds. More differing buckets take more passes.
	maxCollected = 500_000
)

var seed = maphash.MakeSeed()

func bucketOf(item managed.Item) uint32 { return uint32(maphash.String(seed, item.Identity) % buckets) }

// sum is the first pass. It finds the buckets in which each view differs from the shards, and the rows that may be in
// conflict. A row's hash is added for the shard and subtracted for the view, so a bucket that agrees ends at 0.
func (c *Comparison) sum(ctx context.Context, t *Table) error {
	s := &scan{Comparison: c, table: t, doing: "comparing", views: t.active(), detector: c.newDetector(t)}
	if len(s.views) == 0 && s.detector == nil {
		return nil
	}
	sums := lists.Map(s.views, func(*View) sparseArray { return newSparseArray(buckets) })
	s.visit = func(view int, item managed.Item, sign int64) {
		identity := maphash.String(seed, item.Identity)
		hash := maphash.Comparable(seed, [2]uint64{identity, item.Digest})
		sums[view].at(uint32(identity % buckets)).Add(uint64(sign) * hash)
	}
	err := s.run(ctx)
	t.Rows = s.rows.Load()
	for i, view := range s.views {
		// A shard need not fill its copy of a reference table, so an empty one is ignored unless it is replicated.
		if view.finding == nil || view.finding.Replicated || view.rows > 0 {
			view.differing = sums[i].nonZero()
		}
	}
	return err
}

// pass lists, for each view, the buckets whose rows one scan collects.
type pass map[*View][]uint32

// nextPass takes as many differing buckets off the views' lists as should hold maxCollected rows.
// The views of a table get equal shares, since they share the scan of its shards.
func (c *Comparison) nextPass() pass {
	next, room := pass{}, maxCollected
	for _, t := range c.Tables {
		views := slices.DeleteFunc(t.active(), func(view *View) bool { return len(view.differing) == 0 })
		share := room / max(1, len(views))
		for _, view := range views {
			rowsEach := int(1 + max(t.Rows, view.rows)/buckets)
			taken := min(max(1, share/rowsEach), len(view.differing))
			next[view], view.differing = view.differing[:taken], view.differing[taken:]
			room -= taken * rowsEach
		}
		// Stop here, or the next table would be scanned for only a few of its buckets, and then again for the rest.
		if room < maxCollected/2 {
			break
		}
	}
	return next
}

// collection is one view's items in the buckets of a pass. Those that both sides have cancel out.
type collection struct {
	buckets []bool
	mu      sync.Mutex
	balance map[[2]string]*imbalance
}

// imbalance is the sum of the shards' digests at one address, minus the view's.
type imbalance struct {
	item managed.Item
	sum  uint64
}

// collect makes suspects of the rows that differ in the buckets of a pass, except those that are in conflict.
func (c *Comparison) collect(ctx context.Context, t *Table, taken pass) error {
	views := slices.DeleteFunc(t.active(), func(view *View) bool { return len(taken[view]) == 0 })
	if len(views) == 0 {
		return nil
	}
	collections := make([]collection, len(views))
	for i, view := range views {
		collections[i].buckets, collections[i].balance = make([]bool, buckets), map[[2]string]*imbalance{}
		for _, bucket := range taken[view] {
			collections[i].buckets[bucket] = true
		}
	}
	s := &scan{Comparison: c, table: t, doing: "narrowing down", views: views}
	s.visit = func(view int, item managed.Item, sign int64) {
		if collections[view].buckets[bucketOf(item)] && !t.contested.identities[item.Identity] {
			collections[view].add(item, sign)
		}
	}
	err := s.run(ctx)
	for i, view := range views {
		view.suspects = collections[i].suspects()
	}
	return err
}

func (c *collection) add(item managed.Item, sign int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]string{item.Identity, item.Place}
	t := c.balance[key]
	if t == nil {
		t = &imbalance{item: item}
		c.balance[key] = t
	}
	t.sum += uint64(sign) * (item.Digest<<1 | 1) // odd, so that an item with the digest 0 counts too
	if t.sum == 0 {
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
