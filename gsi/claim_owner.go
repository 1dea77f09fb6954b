package gsi

import (
	"context"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// ownerID is the id that the owner's entry will have.
func (c Claim) ownerID() string {
	var id []byte
	if c.Shard != "" {
		id = []byte(schema.LocalPrefix(c.Shard))
	}
	return string(shorten(schema.JoinKey(id, c.Owner...), 0))
}

// fits tells whether the owner is named as the table's rows are.
func (c Claim) fits(table *schema.Table) bool {
	if c.Shard != "" {
		return table.HasLocalRows() && len(c.Owner) == len(table.LocalIdentity())
	}
	return !table.HasLocalRows() || table.Kind != schema.Local && len(c.Owner) == len(table.Identity())
}

// checkOwner refuses an owner that names a local row without its shard, or another row with one.
// Two shards' rows could otherwise pass for one owner, and both be granted the key.
//
// A new claim needs no shard, so it is checked only where the file leaves doubt, against the shards that answer.
// A claim that is about to be taken for a repeat is always checked.
func (f *Finder) checkOwner(ctx context.Context, c *claiming, repeat bool) error {
	table := c.index.view.Table
	entry, _ := f.config.Table(table)
	neverLocal := entry.Schemas != "" || entry.Reference != ""
	switch {
	case entry.Local && c.Shard == "", neverLocal && c.Shard != "":
		return misnamedOwner(table)
	case neverLocal, !repeat && !entry.Matched && c.Shard == "":
		return nil
	}
	sources := source.Of(f.config, table)
	for _, name := range sources {
		if shape := f.shards[name].shapes.get(table, ""); !repeat && shape != nil && c.fits(shape.table) {
			return nil
		}
	}
	var refusal error
	for _, name := range sources {
		limited, cancel := context.WithTimeout(ctx, shardPatience)
		shapes, err := f.shards[name].describe(limited, table, soleTenant)
		cancel()
		switch {
		case err != nil && repeat:
			return f.shards[name].named(err)
		case len(shapes) == 0 || shapes[0].table == nil:
		case c.fits(shapes[0].table):
			return nil
		default:
			refusal = misnamedOwner(table)
		}
	}
	return refusal
}

func misnamedOwner(table string) error {
	return bad("the owner does not name a row of table %s: for a local row give shard, and as owner its row key; "+
		"for any other give no shard, and as owner its shard key and then the rest of its row key", table)
}
