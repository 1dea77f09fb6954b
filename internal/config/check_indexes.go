package config

import (
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

func (c checker) checkIndexes() {
	if len(c.GSI.Indexes) > 0 && len(c.ActiveStores()) == 0 {
		c.add(path{"gsi", "stores"}, `is missing; indexes need one, like stores: {g1: {url: "postgres://idx1/gsi"}}`)
	}
	for _, name := range c.IndexNames() {
		if c.full() {
			return
		}
		at := path{"gsi", "indexes", name}
		if !indexName.MatchString(name) {
			c.add(at, "is not a usable name; use up to 63 letters, digits, _ and -")
		}
		index := c.resolveIndexTables(name)
		for i, normalizer := range index.Normalize {
			c.checkChoice(at.key("normalize").index(i), normalizer, "trim", "lower", "nfc", "digits")
		}
		if len(index.From) == 0 {
			c.checkIndexPart(at, index, index.Parts()[0])
		} else {
			c.checkFrom(at, index)
		}
	}
}

// resolveIndexTables gives an index's tables their canonical names, and returns the index.
func (c checker) resolveIndexTables(name string) Index {
	index, at := c.GSI.Indexes[name], path{"gsi", "indexes", name}
	resolve := func(at path, table *string) {
		if c.require(at, *table, "name the table to index") {
			var err error
			if *table, err = c.ResolveTable(*table); err != nil {
				c.add(at, "%v", err)
			}
		}
	}
	if len(index.From) == 0 {
		resolve(at.key("table"), &index.Table)
	}
	for i := range index.From {
		resolve(at.key("from").index(i).key("table"), &index.From[i].Table)
	}
	c.GSI.Indexes[name] = index
	return index
}

func (c checker) checkFrom(at path, index Index) {
	for _, key := range []string{"table", "columns", "where"} {
		if c.has(at.key(key)) {
			c.add(at.key(key), "cannot be combined with from; give it in each entry of from")
		}
	}
	first := index.inherited(index.From[0])
	for i, part := range lists.Map(index.From, index.inherited) {
		at := at.key("from").index(i)
		c.checkIndexPart(at, index, part)
		if slices.ContainsFunc(index.From[:i], func(other IndexPart) bool { return other.Table == part.Table }) {
			c.add(at.key("table"), "%s is listed twice; an index takes one key from each row", part.Table)
		}
		if len(part.Columns) != len(first.Columns) || len(part.OrderBy) != len(first.OrderBy) {
			c.add(at, "needs as many columns, and as many under order_by, as the first entry")
		}
	}
}

func (c checker) checkIndexPart(at path, index Index, part IndexPart) {
	table, _ := c.Table(part.Table)
	switch {
	case len(part.Columns) == 0:
		c.add(at.key("columns"), "is missing; list the columns to look rows up by, like [customer_email]")
	case max(len(part.Columns), len(part.OrderBy)) > MaxKeyColumns:
		c.add(at, "has more than %d under columns or order_by", MaxKeyColumns)
		return
	}
	for i := range part.Columns {
		c.checkKeyColumn(at.key("columns").index(i), index, part, i)
		c.checkNotExcluded(at.key("columns").index(i), part.Columns[i].Column, table)
	}
	c.checkColumns(at.key("include"), part.Include, table)
	c.checkColumns(at.key("order_by"), part.OrderBy, table)
	c.checkWhere(at.key("where"), part.Where, table)
	if index.Unique && len(part.OrderBy) > 0 {
		c.add(at.key("order_by"), "cannot be combined with unique, under which a key has one row; remove one of them")
	}
}

func (c checker) checkKeyColumn(at path, index Index, part IndexPart, i int) {
	column, earlier := part.Columns[i], part.Columns[:i]
	switch {
	case !c.require(at, column.Column, "name a column"):
	case slices.ContainsFunc(earlier, column.Equal):
		c.add(at, "%q is listed twice; remove one", column)
	case !column.Each:
	case index.Unique || len(part.OrderBy) > 0:
		c.add(at, "each cannot be combined with unique or order_by; remove one of them")
	case slices.ContainsFunc(earlier, func(other KeyColumn) bool { return other.Each }):
		c.add(at, "only one column of an index can have each; make an index for each array")
	case slices.Contains(part.Include, column.Column):
		c.add(at, "with each, every entry would include the whole of %q; "+
			"remove it from include, and look it up with rows=true", column.Column)
	}
}
