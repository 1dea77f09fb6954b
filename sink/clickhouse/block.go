package clickhouse

import (
	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

var valuesAdjusted = telemetry.Counter("analytics_values_adjusted_total",
	"Values that did not fit their ClickHouse column, by the rule applied.", "table", "column", "rule")

// stamps are the bookkeeping columns that say which change a row comes from.
type stamps struct{ version, partition, source, key *vector }

func newStamps() stamps {
	return stamps{newVector(simpleTypes["UInt64"]), newVector(simpleTypes["UInt32"]), stringVector(), stringVector()}
}

func (s stamps) add(change *sink.Change) {
	s.version.addInt(change.Version)
	s.partition.addInt(int64(change.Partition))
	addString(s.source, change.Source)
	addString(s.key, change.Key)
}

// table names the stamps c0 to c3, and the other vectors from c4.
func (s stamps) table(others ...*vector) *ext.Table {
	return external("batch", append([]*vector{s.version, s.partition, s.source, s.key}, others...)...)
}

const stampNames = "_version, _partition, _source, _key"

// block is the entries of one insert, by column.
type block struct {
	layout            *layout
	stamps            stamps
	deleted, reloaded *vector
	values            []*vector
	anyReloaded       bool
	// adjusted counts by column and rule. applied holds the rules of the row being added.
	adjusted [][len(ruleNames)]int
	applied  []rules
}

// firstValue is the place of a block's first source column: after the stamps, deleted and reloaded.
const firstValue = 6

func newBlock(l *layout, rows int) *block {
	b := &block{
		layout: l, stamps: newStamps(), deleted: newVector(simpleTypes["UInt8"]), reloaded: newVector(simpleTypes["UInt8"]),
		adjusted: make([][len(ruleNames)]int, len(l.columns)), applied: make([]rules, len(l.columns)),
	}
	for _, c := range l.columns {
		b.values = append(b.values, newVector(c.typ))
	}
	for _, v := range append([]*vector{b.stamps.version, b.stamps.partition, b.stamps.source, b.stamps.key}, b.values...) {
		v.data = make([]byte, 0, rows*max(v.typ.width, 8))
	}
	return b
}

// add appends an entry, or else gives the column that refuses it.
func (b *block) add(e *entry) *column {
	changed := exact
	for i, v := range b.values {
		c := &b.layout.columns[i]
		if e.deleted && !c.key {
			v.add(schema.Type{}, nil)
			continue
		}
		rule := e.binding.add(v, e.row, i)
		if rule != exact && c.refuses(rule) {
			for _, added := range b.values[:i+1] {
				added.undo()
			}
			return c
		}
		b.applied[i], changed = rule, changed|rule
	}
	if changed != exact && !e.deleted {
		b.count()
	}
	b.stamps.add(e.change)
	b.deleted.addBool(e.deleted)
	b.reloaded.addBool(e.reloaded)
	b.anyReloaded = b.anyReloaded || e.reloaded
	return nil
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
