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

// block is the entries of one insert, by column. An entry is a version of a row, or a tombstone.
type block struct {
	storage *storageTable
	origins origins
	// reloaded is set if the row may be stored in a place that no Before has told of. Its entry displaces it from all others.
	deleted, reloaded *vector
	values            []*vector
	anyReloaded       bool
	// anyKeyOnly is set if some of those entries are updates or deletes, whose old places no sweep will empty.
	anyKeyOnly bool
	// rewrites counts the entries of updates and deletes.
	rewrites int
	// folded is set for what fold gave, and for its parts.
	folded bool
	// adjusted counts by column and rule. applied holds the rules of the row being added.
	adjusted map[adjustment]int
	applied  []rules
}

type adjustment struct {
	column int
	rules  rules
}

// firstValue is the place of a block's first source column: after the stamps, deleted and reloaded.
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

// entryKind is what an entry says of a change's row.
type entryKind int

const (
	liveEntry entryKind = iota
	deleteEntry
	// oldKeyEntry is for the place that an update has moved the row from.
	oldKeyEntry
)

// add appends an entry and gives its size, or else gives the column that refuses it.
func (b *block) add(from *binding, change *sink.Change, kind entryKind) (size int, refusing *column) {
	row, deleted := change.Row(), kind != liveEntry
	keyOnly := change.Table.KeyOnly && change.Before != nil
	// The bare identity is a place that fits even if the new values do not.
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
	// Searching a table for each batch of its first load would take time by the square of its size.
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

func (b *block) count() {
	for i, applied := range b.applied {
		if applied != exact {
			b.adjusted[adjustment{i, applied}]++
		}
	}
}

func (b *block) table() *ext.Table {
	return b.origins.table(append([]*vector{b.deleted, b.reloaded}, b.values...)...)
}

// report adds the counts to the metric, once the block is stored.
func (b *block) report() {
	for a, count := range b.adjusted {
		for rule := range a.rules.Names() {
			valuesAdjusted.WithLabelValues(b.storage.view.Table, b.storage.columns[a.column].name, rule).Add(float64(count))
		}
	}
}
