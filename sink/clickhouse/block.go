package clickhouse

import (
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

var valuesAdjusted = telemetry.Counter("analytics_values_adjusted_total",
	"Values that did not fit their ClickHouse column, by the rule applied.", "table", "column", "rule")

// block holds the rows of one insert, column by column. Each is called an entry, and is either a version of a source
// row or a tombstone.
type block struct {
	storage *storageTable
	origins origins
	// reloaded marks an entry whose row may be stored under a sort key that the change does not reveal, because it has
	// no complete Before. The insert then looks for the row under other sort keys: see Target.displaced.
	deleted, reloaded *vector
	values            []*vector
	anyReloaded       bool
	// anyKeyOnly is set if a reloaded entry is an update or delete of a KeyOnly table. No backfill's sweep follows such
	// an entry, so the search is needed even if nobody reads the view yet.
	anyKeyOnly bool
	// rewrites counts the entries of updates and deletes.
	rewrites int
	// folded is set for the result of fold, and for the blocks that are picked from it.
	folded bool
	// adjusted counts the values that did not fit. applied has each column's rules for the entry being added.
	adjusted map[adjustment]int
	applied  []rules
}

type adjustment struct {
	column int
	rules  rules
}

// firstValue is the number of the first source column in the table that a block is sent as. c0 to c3 are the origins,
// c4 is deleted, and c5 is reloaded.
const firstValue = 6

func (st *storageTable) newBlock() *block {
	return &block{
		storage: st, origins: newOrigins(), values: newVectors(st.columns),
		deleted: newVector(simpleTypes["UInt8"]), reloaded: newVector(simpleTypes["UInt8"]),
		adjusted: map[adjustment]int{}, applied: make([]rules, len(st.columns)),
	}
}

func (b *block) release() {
	for _, v := range b.vectors() {
		v.release()
	}
}

func (b *block) vectors() []*vector {
	return slices.Concat(b.origins.vectors(), []*vector{b.deleted, b.reloaded}, b.values)
}

func (b *block) rows() int { return b.deleted.rows }

// entryKind says which entry to make of a change.
type entryKind int

const (
	liveEntry entryKind = iota
	deleteEntry
	// oldKeyEntry is a tombstone under the sort key that a row had before an update.
	oldKeyEntry
)

// add appends an entry and gives its size in bytes. If a column refuses its value, add appends nothing and gives that
// column.
func (b *block) add(from *binding, change *sink.Change, kind entryKind) (size int, refusing *column) {
	row, deleted := change.Row(), kind != liveEntry
	keyOnly := change.KeyOnly()
	// A KeyOnly table's Before has only the identity. That makes a sort key which fits even if the new values do not.
	if kind == oldKeyEntry || kind == deleteEntry && keyOnly {
		row = change.Before
	}
	changed := exact
	for i, v := range b.values {
		c, rule := &b.storage.columns[i], exact
		v.startPageIfFull()
		if deleted && !c.key {
			v.add(&schema.Type{}, nil)
		} else {
			rule = from.add(v, row, i)
		}
		if rule != exact && c.refuses(rule) {
			for _, added := range b.values[:i+1] {
				added.undo()
			}
			return 0, c
		}
		b.applied[i], changed, size = rule, changed|rule, size+v.lastSize()
	}
	if changed != exact && !deleted {
		b.count()
	}
	// A first load is not marked as reloaded. Searching the table for each of its batches would take quadratic time.
	reloaded := keyOnly || (change.Reloading || change.Op == schema.Read) && !change.FirstLoad && kind != oldKeyEntry
	b.deleted.addBool(deleted)
	b.reloaded.addBool(reloaded)
	b.anyReloaded, b.anyKeyOnly = b.anyReloaded || reloaded, b.anyKeyOnly || keyOnly
	if change.Before != nil {
		b.rewrites++
	}
	return size + b.origins.add(change), nil
}

// pick copies some of the entries.
func (b *block) pick(picked func(row int) bool) *block {
	part, all := b.storage.newBlock(), b.vectors()
	for i, v := range part.vectors() {
		v.addRows(all[i], picked)
	}
	part.anyReloaded, part.anyKeyOnly, part.folded, part.adjusted = b.anyReloaded, b.anyKeyOnly, b.folded, b.adjusted
	return part
}

// makeTombstone turns the block's only entry into a tombstone.
func (b *block) makeTombstone() {
	b.deleted.data[0] = 1
	for i, v := range b.values {
		if !b.storage.columns[i].key {
			v.reset()
			v.add(&schema.Type{}, nil)
		}
	}
}

// count notes the rules that were applied to the last entry.
func (b *block) count() {
	for i, applied := range b.applied {
		if applied != exact {
			b.adjusted[adjustment{i, applied}]++
		}
	}
}

// table gives the block as the external table "batch".
func (b *block) table() *ext.Table {
	return b.origins.table(append([]*vector{b.deleted, b.reloaded}, b.values...)...)
}

// report adds the counts to the metric, once the block is stored.
func (b *block) report() {
	for a, count := range b.adjusted {
		for rule := range a.rules.Names() {
			valuesAdjusted.WithLabelValues(b.storage.view.Table, b.storage.columns[a.column].name, rule).
				Add(float64(count))
		}
	}
}
