package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// inventory is the captured tables of a move's shards, by shard. It comes from their catalogues, so it has a
// pattern's new table before capture does.
type inventory map[string]*shardTables

// shardTables is one shard's catalogue, kept until its digest changes.
type shardTables struct {
	source.Catalogue
	digest string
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
		t.Catalogue, t.digest = catalogue, digest
	}
	return err == nil, err
}

// all lists the relations in the order of their tables' names.
func (t *shardTables) all() (shapes []*source.Shape) {
	for _, name := range slices.Sorted(maps.Keys(t.Catalogue)) {
		shapes = append(shapes, t.Catalogue[name]...)
	}
	return shapes
}

func (t *shardTables) where(keep func(*source.Shape) bool) []*source.Shape {
	return slices.DeleteFunc(t.all(), func(shape *source.Shape) bool { return !keep(shape) })
}

// shape is nil if the shard lacks the table.
func (t *shardTables) shape(table string) *source.Shape {
	if shapes := t.Catalogue[table]; len(shapes) > 0 {
		return shapes[0]
	}
	return nil
}

// look brings the course's inventory up to date.
func (r *Resharder) look(ctx context.Context, c *course) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return c.eachShard(func(shard *source.Shard) error {
		_, err := c.tables[shard.Name].refresh(ctx, r.Config, shard)
		return err
	})
}

func isSharded(shape *source.Shape) bool { return shape.Kind == schema.Sharded }

// hasKey tells whether the relation is sharded, and has the column that it is sharded by.
func hasKey(shape *source.Shape) bool { return isSharded(shape) && shape.Column(shape.ShardKey) != nil }

// trouble says why a relation's changes are not being published, and ends in the fix. It is empty if they are.
func trouble(shape *source.Shape) string {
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

// whyNotCarried says what keeps a move from copying a table, and ends in the fix. It is empty if nothing does.
func (v inventory) whyNotCarried(table string) string {
	for _, shard := range slices.Sorted(maps.Keys(v)) {
		switch shape := v[shard].shape(table); {
		case shape == nil:
			return fmt.Sprintf("shard %s lacks the table: create it there", shard)
		case !isSharded(shape):
			return fmt.Sprintf("on %s it has no shard key: make the shards' tables alike", shard)
		case trouble(shape) != "":
			return fmt.Sprintf("on %s it %s", shard, trouble(shape))
		}
	}
	return ""
}

func (v inventory) carries(shape *source.Shape) bool { return v.whyNotCarried(shape.Name) == "" }

// carried lists, sorted, the tables whose rows move: those that every shard has, sharded and captured.
func (v inventory) carried() []string {
	for _, tables := range v {
		return namesOf(tables.where(v.carries))
	}
	return nil
}

func namesOf(shapes []*source.Shape) (names []string) {
	for _, shape := range shapes {
		names = append(names, shape.Name)
	}
	return names
}

func oidsOf(shapes []*source.Shape) (oids []uint32) {
	for _, shape := range shapes {
		oids = append(oids, shape.OID)
	}
	return oids
}

// carriedOn gives a shard's relations of the tables whose rows move.
func (v inventory) carriedOn(shard string) []*source.Shape { return v[shard].where(v.carries) }

// relations is what Progress.Relations records of the tables that are about to be copied.
func (v inventory) relations() map[string][]uint32 {
	byShard := map[string][]uint32{}
	for shard := range v {
		byShard[shard] = oidsOf(v.carriedOn(shard))
	}
	return byShard
}
