package starter

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

const (
	whyColliding = "the shards hold rows with the same key"
	whyDoubtful  = "the shards may hold rows with the same key, or come to hold them"
)

// assignShardKeys gives the shard key to each table in which it cannot make two shards' rows collide, and tells whether
// the key suits most tables.
//
// If most tables have colliding rows, the shards number their tenants independently. The tables with no collision yet
// will then get one, so all become local.
func (d *decision) assignShardKeys(ctx context.Context, f *fleet, keyed []*entry, key *candidate) (bool, error) {
	entries := map[*table]config.Table{}
	for _, e := range keyed {
		entries[e.table] = config.Table{ShardKey: key.keys[e.table]}
	}
	sharded, err := f.describeWith(ctx, entries)
	if err != nil {
		return false, err
	}
	var compared, collided atomic.Int32
	sampleEach(keyed, func(e *entry) {
		column := key.keys[e.table]
		e.why = whyNotSharded(sharded[e.table.name()])
		if e.why != "" {
			return
		}
		found := f.overlapOf(ctx, e.table, column)
		// Some fleets copy the tenant table to every shard, so its collisions do not count.
		if found != alone && (e.table != key.root.table || len(keyed) == 1) {
			compared.Add(1)
			if found == colliding {
				collided.Add(1)
			}
		}
		switch found {
		case colliding:
			e.why = whyColliding
		case doubtful:
			e.why = whyDoubtful
		default:
			e.kind, e.shardKey = shardedBy(column), column
		}
	})
	if 2*collided.Load() <= compared.Load() {
		return true, nil
	}
	var names []string
	for _, e := range keyed {
		if e.why == whyColliding {
			names = append(names, e.table.name())
		}
		e.kind, e.shardKey, e.why = local, "", ""
	}
	d.note("Tables are local, because in %s %s, %s included.", lists.Abridged(names), whyColliding, key.name)
	d.note(`With "*": {%s}, such rows would replace each other in every target.`, shardedBy(key.name))
	return false, nil
}

// whyNotSharded says why a table cannot have the shard key that it was described with, or gives "".
func whyNotSharded(t *table) string {
	if t == nil {
		return "it has just been dropped"
	}
	for _, c := range t.copies {
		if problems := c.Problems(); len(problems) > 0 {
			return problems[0].Cause
		}
		if !slices.Equal(c.PrimaryKey, t.rowKey()) {
			return "its key differs between the shards"
		}
	}
	return ""
}

// findReferences makes a reference table of each table that is equal on all shards, unless it may be equal by chance.
// That is so if it holds tenants' rows, refers to a table that differs, or records migrations, which reach one shard
// after another. It is so for every table if the shards are copies of one database. besideTenants rules that out: it
// says that the shards have different tenants' schemas.
func (d *decision) findReferences(entries []*entry, key *candidate, besideTenants bool) {
	var tables []*table
	perShard := map[*table]bool{}
	for _, e := range entries {
		t := e.table
		tables = append(tables, t)
		perShard[t] = t.content != equal || key.keys[t] != "" || IsMigrations(t.relation)
	}
	spreadToChildren(tables, perShard)
	references := lists.Filter(entries, func(e *entry) bool { return !perShard[e.table] })
	if len(references) > 0 && !besideTenants && areCopies(tables, key) {
		d.note("The shards look like copies of one database, so none of the tables that are " +
			"equal now is taken for a reference table.")
		return
	}
	for _, e := range references {
		e.kind, e.why = reference, "equal on every shard"
	}
}

// areCopies tells whether most of the tables that should differ between the shards do not.
// If no table is known to be one of those, they all have to be equal.
func areCopies(tables []*table, key *candidate) bool {
	same := func(t *table) bool { return t.content == equal || t.content == startsEqual }
	filled := lists.Filter(tables, func(t *table) bool { return t.content != empty && t.capturable() })
	keyed := lists.Filter(filled, func(t *table) bool { return key.keys[t] != "" && t != key.root.table })
	if len(key.keys) > 0 {
		return 2*len(lists.Filter(keyed, same)) > len(keyed)
	}
	return len(lists.Filter(filled, same)) == len(filled)
}
