package claims

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// entryID is the id that the owner's entry will have.
func (r Request) entryID() string {
	var id []byte
	if r.Shard != "" {
		id = []byte(schema.LocalPrefix(r.Shard))
	}
	return string(index.Shorten(schema.JoinKey(id, r.Owner...), 0))
}

// ownersTable gives the canonical name of the owner's table.
func (s *Service) ownersTable(r *located) (string, error) {
	tables := r.index.Tables()
	if r.Table == "" && len(tables) == 1 {
		return tables[0], nil
	}
	canonical, _ := s.config.ResolveTable(r.Table) // a name that is wrong is not among the tables
	for _, name := range []string{r.Table, canonical} {
		if slices.Contains(tables, name) {
			return name, nil
		}
	}
	return "", lookup.BadQueryf("give the owner's table as table; index %s has %q", r.Index, tables)
}

// fits tells whether the owner is named as the table's rows are.
func (r Request) fits(table *schema.Table) bool {
	if r.Shard != "" {
		return table.HasLocalRows() && len(r.Owner) == len(table.LocalIdentity())
	}
	return !table.HasLocalRows() || table.Kind != schema.Local && len(r.Owner) == len(table.Identity())
}

// checkOwner refuses an owner that names a local row without its shard, or any other row with one.
// Two shards' rows could otherwise pass for one owner, and both be granted the key.
//
// A new claim must work while shards are down. So its owner is checked against the shards only where the
// configuration leaves doubt, and only against those that answer. A request that is about to be treated as a repeat
// is the dangerous case, so it is always checked, and fails if a shard does not answer.
func (s *Service) checkOwner(ctx context.Context, r *located, repeat bool) error {
	name := r.Table
	entry, _ := s.config.Table(name)
	neverLocal := entry.Schemas != "" || entry.Reference != ""
	switch {
	case entry.Local && r.Shard == "", neverLocal && r.Shard != "":
		return misnamedOwner(name)
	case neverLocal, !repeat && !entry.Matched && r.Shard == "":
		return nil
	}
	shards := source.ShardsOf(s.config, name)
	for _, shard := range shards {
		if table := s.finder.CachedTable(shard, name); !repeat && table != nil && r.fits(table) {
			return nil
		}
	}
	var refusal error
	for _, shard := range shards {
		limited, cancel := context.WithTimeout(ctx, lookup.ShardTimeout)
		table, err := s.finder.DescribeTable(limited, shard, name)
		cancel()
		switch {
		case err != nil && repeat:
			return err
		case table == nil:
		case r.fits(table):
			return nil
		default:
			refusal = misnamedOwner(name)
		}
	}
	return refusal
}

func misnamedOwner(table string) error {
	return lookup.BadQueryf("the owner does not name a row of table %s: "+
		"for a local row give shard, and as owner its row key; "+
		"for any other give no shard, and as owner its shard key and then the rest of its row key", table)
}
