package config

import (
	"regexp"
	"slices"
	"strings"
)

func (c checker) checkTables() {
	if len(c.Tables) == 0 {
		c.add(path{"tables"}, "is missing; list each table, like tables: {orders: {shard_key: merchant_id}}")
	}
	c.Tables = rekey(c, path{"tables"}, c.Tables, func(at path, written string, t *Table) (canonical string, err error) {
		if (t.ShardKey == "") == (t.Reference == "") {
			c.add(at, "needs exactly one of shard_key and reference; name the column that it is sharded by, or the one shard to read if it is the same on all")
		}
		if t.Replicate && (t.Reference == "" || len(t.Exclude) > 0) {
			c.add(at.key("replicate"), "is only for a reference table with no excluded column")
		}
		if _, ok := c.Shards[t.Reference]; !ok && t.Reference != "" && len(c.Shards) > 0 {
			c.add(at.key("reference"), "unknown shard %q; %s", t.Reference, suggest(t.Reference, c.ShardNames()))
		}
		c.checkColumns(at.key("exclude"), t.Exclude, Table{})
		if i := slices.Index(t.Exclude, t.ShardKey); i >= 0 && t.ShardKey != "" {
			c.add(at.key("exclude").index(i), "%q is the shard key, which every change carries; remove it from exclude", t.ShardKey)
		}
		t.Schema, t.Relation, err = ParseTableName(written)
		return TableName(t.Schema, t.Relation), err
	})
}

// rekey returns tables under their canonical names, which check gives after it has checked
// and completed each. Faults are reported under the names as written, which have lines.
func rekey[T any](c checker, group path, tables map[string]T, check func(at path, written string, table *T) (string, error)) map[string]T {
	rekeyed, spellings := map[string]T{}, map[string]string{}
	for _, written := range sortedKeys(tables) {
		if c.full() {
			break
		}
		table := tables[written]
		canonical, err := check(group.key(written), written, &table)
		if err != nil {
			c.add(group.key(written), "%v", err)
		} else if other, ok := spellings[canonical]; ok {
			c.add(group.key(written), "is the same table as %q; remove one of them", other)
		} else {
			rekeyed[canonical], spellings[canonical] = table, written
		}
	}
	return rekeyed
}

func (c checker) checkColumns(at path, columns []string, table Table) {
	seen := map[string]bool{}
	for i, column := range columns {
		if c.full() {
			return
		}
		if c.require(at.index(i), column, "name a column") && seen[column] {
			c.add(at.index(i), "%q is listed twice; remove one", column)
		}
		seen[column] = true
		c.checkNotExcluded(at.index(i), column, table)
	}
}

func (c checker) checkNotExcluded(at path, column string, table Table) {
	if slices.Contains(table.Exclude, column) {
		c.add(at, "column %q is excluded from table %s; remove it here or from exclude", column, TableName(table.Schema, table.Relation))
	}
}

// expressionWord matches a string, a quoted name, or a word with the bracket that makes it a
// function. Only names come out of it looking like a column.
var expressionWord = regexp.MustCompile(`'[^']*'|"[^"]*"|` + "`[^`]*`" + `|[\pL\pN_]+(\s*\()?`)

func (c checker) checkExpression(at path, expression string, table Table) {
	words := expressionWord.FindAllString(expression, -1)
	if slices.Contains(table.Exclude, expression) {
		words = []string{expression}
	}
	for _, word := range words {
		c.checkNotExcluded(at, strings.Trim(word, "\"`"), table)
	}
}
