package reshard

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// inventory holds the captured tables of a move's shards, by shard. It is read from their catalogues, so it has a new
// table that matches a pattern before capture has started on it.
type inventory map[string]*shardTables

// shardTables is one shard's catalogue, kept until its digest changes.
type shardTables struct {
	source.Catalogue
	digest string
	// readAt is when the catalogue was last found to have changed.
	readAt time.Time

	// Only a coordinator has the rest. followed is the digest up to which history has been brought.
	history     *history
	followed    string
	fingerprint fingerprint
}

// refresh reads the catalogue again if it may have changed, and tells whether it did.
func (t *shardTables) refresh(ctx context.Context, cfg *config.Config, shard *source.Shard) (bool, error) {
	known := map[string]*source.Shape{}
	for _, shape := range t.all() {
		known[shape.Qualified()] = shape
	}
	digest, _, err := shard.Digest(ctx, known, true)
	if err != nil || digest == t.digest {
		return false, err
	}
	catalogue, err := shard.Describe(ctx, cfg, source.Pick{})
	if err == nil {
		t.Catalogue, t.digest, t.readAt = catalogue, digest, time.Now()
	}
	return err == nil, err
}

// all lists the relations in the order of their tables' names.
func (t *shardTables) all() []*source.Shape {
	return lists.FlatMap(lists.Keys(t.Catalogue), func(name string) []*source.Shape { return t.Catalogue[name] })
}

func (t *shardTables) where(keep func(*source.Shape) bool) []*source.Shape {
	return lists.Filter(t.all(), keep)
}

// shape returns a table's first relation, or nil if the shard lacks the table.
func (t *shardTables) shape(table string) *source.Shape {
	if shapes := t.Catalogue[table]; len(shapes) > 0 {
		return shapes[0]
	}
	return nil
}

// refreshTables brings the inventory up to date.
func (c *topology) refreshTables(ctx context.Context) error {
	return c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		_, err := c.tables[shard.Name].refresh(ctx, c.config, shard)
		return err
	})
}

func isSharded(shape *source.Shape) bool { return shape.Kind == schema.Sharded }

// hasKey tells whether the relation is sharded, and has the column that it is sharded by.
func hasKey(shape *source.Shape) bool { return isSharded(shape) && shape.Column(shape.ShardKey) != nil }

// whyNotPublished says why a relation's changes are not being published, and ends in the fix. It is empty if they are.
func whyNotPublished(shape *source.Shape) string {
	switch problems := shape.Problems(); {
	case shape.LeftOut:
		return "is left out of capture, because " + shape.Problem
	case shape.Problem != "":
		return "is paused, because " + shape.Problem
	case len(problems) > 0:
		return "cannot be copied, because " + problems[0].Error()
	case shape.Published == 0:
		return "is not captured yet: see `shardstream status`, or run `shardstream setup`"
	}
	return ""
}

// whyNotCopyable says what keeps a move from copying a table, and ends in the fix. It is empty if nothing does.
func (v inventory) whyNotCopyable(table string) string {
	for _, shard := range lists.Keys(v) {
		switch shape := v[shard].shape(table); {
		case shape == nil:
			return fmt.Sprintf("shard %s lacks the table: create it there", shard)
		case !isSharded(shape):
			return fmt.Sprintf("on %s it has no shard key: make the shards' tables alike", shard)
		case whyNotPublished(shape) != "":
			return fmt.Sprintf("on %s it %s", shard, whyNotPublished(shape))
		}
	}
	return ""
}

func (v inventory) canCopy(shape *source.Shape) bool { return v.whyNotCopyable(shape.Name) == "" }

// copyable lists the tables whose rows move, sorted: those that are sharded and captured on every shard of the move.
// Any one shard has them all.
func (v inventory) copyable() []string {
	for _, tables := range v {
		return namesOf(tables.where(v.canCopy))
	}
	return nil
}

func namesOf(shapes []*source.Shape) []string {
	return lists.Map(shapes, func(shape *source.Shape) string { return shape.Name })
}

func oidsOf(shapes []*source.Shape) []uint32 {
	return lists.Map(shapes, func(shape *source.Shape) uint32 { return shape.OID })
}

func shardKeysOf(shapes []*source.Shape) []string {
	return lists.Map(shapes, func(shape *source.Shape) string { return shape.ShardKey })
}

// copyableOn returns one shard's relations of the copyable tables.
func (v inventory) copyableOn(shard string) []*source.Shape { return v[shard].where(v.canCopy) }

// relations returns the OIDs of the copyable tables, in the form of moveState.Relations.
func (v inventory) relations() map[string][]uint32 {
	byShard := map[string][]uint32{}
	for shard := range v {
		byShard[shard] = oidsOf(v.copyableOn(shard))
	}
	return byShard
}

// leaves returns the OIDs of the copyable tables' leaves, in the form of moveState.Leaves.
func (v inventory) leaves() map[string][]uint32 {
	byShard := map[string][]uint32{}
	for shard := range v {
		byShard[shard] = source.LeafOIDs(v.copyableOn(shard)...)
	}
	return byShard
}
