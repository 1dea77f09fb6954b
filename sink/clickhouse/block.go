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
	layout *layout
	stamps stamps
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
	adjusted [][len(ruleNames)]int
	applied  []rules
}

// firstValue is the place of a block's first source column: after the stamps, deleted and reloaded.
const firstValue = 6

func (l *layout) newBlock() *block {
	b := &block{
		layout: l, stamps: newStamps(), deleted: newVector(simpleTypes["UInt8"]), reloaded: newVector(simpleTypes["UInt8"]),
		adjusted: make([][len(ruleNames)]int, len(l.columns)), applied: make([]rules, len(l.columns)),
	}
	for _, c := range l.columns {
		b.values = append(b.values, newVector(c.typ))
	}
	return b
}

func (b *block) release() {
	for _, v := range b.vectors() {
		v.release()
	}
}

func (b *block) vectors() []*vector {
	return slices.Concat(b.stamps.vectors(), []*vector{b.deleted, b.reloaded}, b.values)
}

func (b *block) rows() int { return b.deleted.rows }

// entryKind is what an entry says of a change's row.
type entryKind int

const (
	isHere entryKind = iota
	isGone
	// hasLeft is for the place that an update has moved the row from.
	hasLeft
)

// add appends an entry and gives its size, or else gives the column that refuses it.
func (b *block) add(from *binding, change *sink.Change, kind entryKind) (size int, refusing *column) {
	row, deleted := change.Row(), kind != isHere
	keyOnly := change.Table.KeyOnly && change.Before != nil
	// The bare identity is a place that fits even if the new values do not.
	if kind == hasLeft || kind == isGone && keyOnly {
		row = change.Before
	}
	changed := exact
	for i, v := range b.values {
		c, rule := &b.layout.columns[i], exact
		if v.turnPage(); deleted && !c.key {
			v.add(&schema.Type{}, nil)
		} else if rule = from.add(v, row, i); rule != exact && c.refuses(rule) {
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
	reloaded := keyOnly || (change.Reloading || change.Op == schema.Read) && !change.FirstLoad && kind != hasLeft
	b.deleted.addBool(deleted)
	b.reloaded.addBool(reloaded)
	b.anyReloaded, b.anyKeyOnly = b.anyReloaded || reloaded, b.anyKeyOnly || keyOnly
	if change.Before != nil {
		b.rewrites++
	}
	return size + b.stamps.add(change), nil
}

// pick copies some of the entries.
func (b *block) pick(picked func(row int) bool) *block {
	part, whole := b.layout.newBlock(), b.vectors()
	for i, v := range part.vectors() {
		v.addRows(whole[i], picked)
	}
	part.anyReloaded, part.anyKeyOnly, part.folded, part.adjusted = b.anyReloaded, b.anyKeyOnly, b.folded, b.adjusted
	return part
}

// entomb turns the block's only entry into a tombstone.
func (b *block) entomb() {
	b.deleted.data[0] = 1
	for i, v := range b.values {
		if !b.layout.columns[i].key {
			v.reset()
			v.add(&schema.Type{}, nil)
		}
	}
}

func (b *block) count() {
	for i, applied := range b.applied {
		for bit := range ruleNames {
			b.adjusted[i][bit] += int(applied >> bit & 1)
		}
	}
}

func (b *block) table() *ext.Table {
	return b.stamps.table(append([]*vector{b.deleted, b.reloaded}, b.values...)...)
}

// report adds the counts to the metric, once the block is stored.
func (b *block) report() {
	for i, counts := range b.adjusted {
		for bit, count := range counts {
			if count > 0 {
				valuesAdjusted.WithLabelValues(b.layout.view.Table, b.layout.columns[i].name, ruleNames[bit]).Add(float64(count))
			}
		}
	}
}
