package starter

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// table is one table across the shards.
type table struct {
	schema, relation string
	// copies has one for each shard that has the table.
	copies []tableCopy
	// parents maps each of its foreign key columns to the column that it refers to.
	parents map[string]column
	content content
}

// tableCopy is a table as one shard has it.
type tableCopy struct {
	*source.Shape
	shard int
}

type column struct {
	table *table
	name  string
}

func (t *table) qualified() string { return pg.Ident(t.schema, t.relation) }
func (t *table) name() string      { return config.TableName(t.schema, t.relation) }

// on gives the table's shape on a shard, or nil if the shard lacks the table.
func (t *table) on(shard int) *source.Shape {
	for _, c := range t.copies {
		if c.shard == shard {
			return c.Shape
		}
	}
	return nil
}

// problem gives the first reason why the table cannot be captured, with its fix, or "".
func (t *table) problem() string {
	unfit := lists.Filter(t.copies, tableCopy.unfit)
	if len(unfit) == 0 {
		return ""
	}
	first := unfit[0]
	text := fmt.Sprintf("on %s %s", shardName(first.shard), first.Problems()[0].Error())
	if slices.ContainsFunc(unfit, func(c tableCopy) bool { return c.Schema != first.Schema }) {
		text += "; likewise in other tenants' schemas"
	}
	return text
}

func (t *table) capturable() bool { return !slices.ContainsFunc(t.copies, tableCopy.unfit) }
func (c tableCopy) unfit() bool   { return len(c.Problems()) > 0 }

// columns lists the columns that any copy has.
func (t *table) columns() (all []source.Column) {
	seen := map[string]bool{}
	for _, c := range t.copies {
		for _, col := range c.Columns {
			if !seen[col.Name] {
				seen[col.Name] = true
				all = append(all, col)
			}
		}
	}
	return all
}

// streams tells whether every copy has a column, and Postgres streams it.
func (t *table) streams(name string) bool {
	return !slices.ContainsFunc(t.copies, func(c tableCopy) bool { return !c.Column(name).Captured() })
}

// has tells whether any copy has a column.
func (t *table) has(name string) bool {
	return slices.ContainsFunc(t.copies, func(c tableCopy) bool { return c.Column(name) != nil })
}

func (t *table) rowKey() []string { return t.copies[0].PrimaryKey }

// inRowKey tells whether a column is part of any copy's row key.
func (t *table) inRowKey(name string) bool {
	return slices.ContainsFunc(t.copies, func(c tableCopy) bool { return slices.Contains(c.PrimaryKey, name) })
}

// keyedBy tells whether the row key is this column alone.
func (t *table) keyedBy(name string) bool { return slices.Equal(t.rowKey(), []string{name}) }

// origin follows foreign keys to the column that this one's values come from. It stops at the first repeat in a cycle.
func (c column) origin() column {
	seen := map[column]bool{}
	for !seen[c] && c.table.parents[c.name].table != nil {
		seen[c] = true
		c = c.table.parents[c.name]
	}
	return c
}
