package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// checkTables tells whether any entry is usable. If none is, every reference to a table would only echo that fault.
func (c checker) checkTables() bool {
	if len(c.Tables) == 0 {
		c.add(path{"tables"}, "is missing; list each table, like tables: {orders: {shard_key: merchant_id}}")
	}
	c.Tables, c.patterns = splitEntries(c, path{"tables"}, c.Tables, c.checkTable)
	return len(c.Tables)+len(c.patterns) > 0
}

func (c checker) checkTable(at path, name tableName, t *Table) (skip bool, err error) {
	t.Schema, t.Relation = name.schema, name.relation
	if t.Only == nil && c.has(at.key("only")) {
		t.Only = []string{} // an empty list publishes only the keys, whereas nil publishes everything
	}
	c.checkKind(at, name, *t)
	if c.has(at.key("replica_identity")) {
		c.checkChoice(at.key("replica_identity"), t.ReplicaIdentity, "full", KeyIdentity)
	}
	if t.ReplicaIdentity != KeyIdentity {
		t.ReplicaIdentity = "" // spelling out the default must not change the fingerprint
	}
	c.checkColumns(at.key("exclude"), t.Exclude, Table{})
	c.checkColumns(at.key("only"), t.Only, Table{})
	if i := slices.Index(t.Exclude, t.ShardKey); i >= 0 && t.ShardKey != "" {
		c.add(at.key("exclude").index(i), "%q is the shard key, which every change carries; remove it from exclude",
			t.ShardKey)
	}
	if t.Only != nil && len(t.Exclude) > 0 {
		c.add(at.key("only"), "cannot be combined with exclude; a column that only does not list is excluded already")
	}
	return t.Skip, nil
}

func (c checker) checkKind(at path, name tableName, t Table) {
	kinds := 0
	for _, given := range []bool{t.ShardKey != "", t.Reference != "", t.Local, t.Schemas != "", t.Skip} {
		if given {
			kinds++
		}
	}
	if kinds != 1 {
		c.add(at, "needs exactly one of shard_key and reference, or of local, schemas and skip; "+
			"name the column that it is sharded by, or the one shard to read if it is the same on all")
	}
	if t.Replicate && (t.Reference == "" || t.Restricted() || name.isPattern()) {
		c.add(at.key("replicate"), "is only for a reference table with no excluded column, named exactly")
	}
	if _, ok := c.Shards[t.Reference]; !ok && t.Reference != "" && len(c.Shards) > 0 {
		c.add(at.key("reference"), "unknown shard %q; %s", t.Reference, suggest(t.Reference, c.ShardNames()))
	}
	if t.Schemas != "" && name.schema != defaultSchema {
		c.add(at.key("schemas"), "gives the table's schemas, so name the table without one")
	}
}

// splitEntries checks a mapping of tables and splits it in two: the exact entries, by canonical name, and the patterns
// and skips, in order of precedence. check checks one entry, and may fill in more of it. Faults are reported under the
// names as written, since those are the ones that have lines.
func splitEntries[T any](
	c checker, group path, tables map[string]T, check func(at path, name tableName, entry *T) (skip bool, err error),
) (exact map[string]T, rest patterns[T]) {
	exact, spellings := map[string]T{}, map[string]string{}
	for _, written := range lists.Keys(tables) {
		if c.full() {
			break
		}
		at, entry, skip := group.key(written), tables[written], false
		name, err := parseName(written)
		if err == nil {
			skip, err = check(at, name, &entry)
		}
		other, repeated := spellings[name.key()]
		switch {
		case err != nil:
			c.add(at, "%v", err)
			continue
		case repeated:
			c.add(at, "is the same table as %q; remove one of them", other)
		case skip || name.isPattern():
			rest = append(rest, pattern[T]{
				Name: name.canonical(), Schema: name.schemaGlob, Relation: name.relationGlob, Skip: skip, Entry: entry,
			})
		default:
			exact[name.canonical()] = entry
		}
		spellings[name.key()] = written
	}
	slices.SortFunc(rest, pattern[T].compare)
	return exact, rest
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
		c.add(at, "column %q is excluded from table %s; remove it here or from exclude",
			column, TableName(table.Schema, table.Relation))
	}
}

// expressionWord splits a ClickHouse expression into strings, quoted names and words. A string keeps its quotes and a
// function keeps its opening bracket, so that neither can be mistaken for a column.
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
