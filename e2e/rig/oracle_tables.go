package rig

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/selection"
)

// The columns that the targets add: a row's tenant where each has a schema, and the shard that a row is on.
const schemaColumn, shardColumn = "_schema", "_shard"

// table is what the targets should hold under one name. It has no parts if no shard has it with a key.
type table struct {
	config.Table
	name  string
	parts []part
	// These are those of one target.
	where   selection.Where
	mask    selection.Mask
	maskKey string
}

// part is a table on one shard, or in one tenant's schema there.
type part struct {
	*relation
	shard string
}

// capturedTables has the tables that the file names, and those that its patterns match on any shard.
func (r *Rig) capturedTables(cfg *config.Config) map[string]table {
	r.T.Helper()
	tables := map[string]table{}
	for name, entry := range cfg.Tables {
		tables[name] = table{Table: entry, name: name}
	}
	for _, shard := range cfg.ShardNames() {
		for rel, name := range r.Shards[shard].capturedAs(cfg) {
			entry, _ := cfg.Table(name)
			if len(rel.Key) == 0 || entry.Matched && !rel.Matchable ||
				entry.Reference != "" && entry.Reference != shard {
				continue
			}
			if entry.Schemas != "" {
				added := column{Name: schemaColumn, Type: "text", names: []string{schemaColumn}}
				rel.Columns = append(rel.Columns, added)
				entry.ShardKey = schemaColumn
			}
			tables[name] = table{Table: entry, name: name, parts: append(tables[name].parts, part{rel, shard})}
		}
	}
	return tables
}

// capturedAs gives the name in the targets of each captured table of the database.
// One that the file names exactly keeps that name through a rename, until another table takes it.
func (d *Database) capturedAs(cfg *config.Config) map[*relation]string {
	d.t.Helper()
	relations, names, taken := d.relations(), map[*relation]string{}, map[string]bool{}
	for _, rel := range relations {
		if name, captured := cfg.TableAt(rel.Schema, rel.Name); captured {
			names[rel], taken[name] = name, true
		}
	}
	for _, rel := range relations {
		for _, earlier := range d.history.of(rel) {
			name, captured := cfg.TableAt(earlier.Schema, earlier.Name)
			entry, _ := cfg.Table(name)
			if captured && cfg.Names(name) && entry.Schemas == "" && !taken[name] && !cfg.Names(names[rel]) {
				names[rel], taken[name] = name, true
			}
		}
	}
	return names
}

// from is the part's rows as an item of a FROM clause, named t.
func (t table) from(p part) string {
	columns := "*"
	if t.Schemas != "" {
		columns += ", " + literal(p.Schema) + "::text AS " + schemaColumn
	}
	return "(SELECT " + columns + " FROM " + quoted(p.Schema, p.Name) + " WHERE " + t.whereSQL(p) + ") t"
}

func literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, "'", "''").Replace(text) + "'"
}

// publishes tells whether a column reaches a target that wants some columns, or all if it names none.
func (t table) publishes(p part, c column, wanted []string) bool {
	if c.among(t.ShardKey) || slices.Contains(p.Key, c.Name) {
		return true
	}
	return !c.among(t.Exclude...) && (t.Only == nil || c.among(t.Only...)) && (len(wanted) == 0 || c.among(wanted...))
}

// placer returns a function that sets shardColumn in a local row, and removes it from any other row. The shard is part
// of a local row's identity. It is not compared for other rows, since a tenant's rows stay the same through a move.
func (t table) placer() func(row Row, shard any) {
	shardKeys := map[string]bool{}
	for _, p := range t.parts {
		shardKeys[p.find(t.ShardKey)] = true
	}
	names := slices.Collect(maps.Keys(shardKeys))
	return func(row Row, shard any) {
		row[shardColumn] = shard
		if t.Reference != "" || slices.ContainsFunc(names, func(name string) bool { return row[name] != nil }) {
			delete(row, shardColumn)
		}
	}
}
