package config

import (
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

// Table gives the entry that captures the table with a canonical name, whether or not any shard has that table.
func (c *Config) Table(name string) (table Table, captured bool) {
	if exact, ok := c.Tables[name]; ok {
		return exact, true
	}
	schema, relation, err := ParseTableName(name)
	p := c.patterns.match(schema, relation)
	if err != nil || p == nil || p.Skip {
		return Table{}, false
	}
	table = p.Entry
	table.Schema, table.Relation, table.Matched = schema, relation, true
	return table, true
}

// Captures tells whether any entry captures the table with a canonical name.
func (c *Config) Captures(name string) bool {
	_, captured := c.Table(name)
	return captured
}

// TableAt gives the canonical name under which a relation on a shard is captured. That is usually its own name. If each
// tenant has a schema, tenant_a.orders is captured as a part of the table orders, whose entry has Schemas.
//
// A more specific entry wins over Schemas: one that spells out the relation's schema, or that skips some schemas.
func (c *Config) TableAt(schema, relation string) (name string, captured bool) {
	name = TableName(schema, relation)
	own, captured := c.Table(name)
	_, named := c.Tables[name]
	if p := c.patterns.match(schema, relation); p != nil && (p.Schema.literal() || p.Skip && !p.Schema.matches("")) {
		named = true
	}
	shared := TableName(defaultSchema, relation)
	if table, _ := c.Table(shared); table.InSchema(schema) && (!named || name == shared) {
		return shared, true
	}
	return name, captured && own.Schemas == ""
}

// InSchema tells whether a schema is a tenant's, and so holds a part of the table. A wildcard never matches public,
// because every shard has that schema.
func (t Table) InSchema(schema string) bool {
	return t.Schemas == schema || t.Schemas != "" && schema != defaultSchema && newGlob(t.Schemas).matches(schema)
}

// Keyed tells whether the table's rows can have shard keys.
func (t Table) Keyed() bool { return t.ShardKey != "" || t.Schemas != "" }

// Restricted tells whether the entry keeps any column from being published.
func (t Table) Restricted() bool { return len(t.Exclude) > 0 || t.Only != nil }

// Skips tells whether the entry that applies to a canonical name is a skip.
func (c *Config) Skips(name string) bool {
	_, named := c.Tables[name]
	schema, relation, _ := ParseTableName(name)
	p := c.patterns.match(schema, relation)
	return !named && p != nil && p.Skip
}

// SkippedNames lists the tables that the file skips by their exact names.
func (c *Config) SkippedNames() (names []string) {
	for _, p := range c.patterns {
		if p.exact() {
			names = append(names, p.Name)
		}
	}
	return names
}

// HasPatterns tells whether the file can capture tables that it does not name.
func (c *Config) HasPatterns() bool {
	return slices.ContainsFunc(c.patterns, func(p pattern[Table]) bool { return !p.Skip })
}

// NamedTables lists, sorted, the captured tables that the file names exactly: under tables, in an index or in a target.
func (c *Config) NamedTables() []string {
	names := c.TableNames()
	for _, index := range c.GSI.Indexes {
		names = append(names, index.Tables()...)
	}
	if c.Search != nil {
		names = append(names, lists.Keys(c.Search.Tables)...)
	}
	if c.Analytics != nil {
		names = append(names, lists.Keys(c.Analytics.Tables)...)
	}
	return lists.Union(names)
}

// Names tells whether a table is among NamedTables.
func (c *Config) Names(table string) bool { return slices.Contains(c.NamedTables(), table) }

// ExcludedColumns lists the names that any entry excludes.
func (c *Config) ExcludedColumns() (names []string) {
	for _, table := range c.Tables {
		names = append(names, table.Exclude...)
	}
	for _, p := range c.patterns {
		names = append(names, p.Entry.Exclude...)
	}
	return lists.Union(names)
}

// entryNames lists the names and patterns that capture tables.
func (c *Config) entryNames() []string {
	names := c.TableNames()
	for _, p := range c.patterns {
		if !p.Skip {
			names = append(names, p.Name)
		}
	}
	return names
}
