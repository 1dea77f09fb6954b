package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// glob is a name split at each *, which stands for any text. A name with no * has one piece.
type glob []string

func newGlob(text string) glob { return strings.Split(text, "*") }

func (g glob) literal() bool { return len(g) == 1 }

func (g glob) matches(name string) bool {
	rest, ok := strings.CutPrefix(name, g[0])
	if !ok || g.literal() {
		return ok && rest == ""
	}
	for _, piece := range g[1 : len(g)-1] {
		if _, rest, ok = strings.Cut(rest, piece); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, g[len(g)-1])
}

// tableName is a key under tables, which may be a pattern.
type tableName struct {
	written, schema, relation string
	schemaGlob, relationGlob  glob
}

// parseName takes a * for a wildcard unless it is within quotes.
func parseName(written string) (name tableName, err error) {
	name.written = written
	if name.schema, name.relation, err = ParseTableName(written); err != nil {
		return name, err
	}
	name.schemaGlob, name.relationGlob = newGlob(name.schema), newGlob(name.relation)
	if strings.HasPrefix(written, `"`) {
		name.schemaGlob = glob{name.schema}
	}
	if strings.HasSuffix(written, `"`) {
		name.relationGlob = glob{name.relation}
	}
	return name, nil
}

func (n tableName) isPattern() bool   { return !n.schemaGlob.literal() || !n.relationGlob.literal() }
func (n tableName) canonical() string { return TableName(n.schema, n.relation) }

// key is equal for two spellings of one name or pattern.
func (n tableName) key() string { return fmt.Sprintf("%q %q", n.schemaGlob, n.relationGlob) }

// pattern is an entry that has a wildcard, or that skips what it names. The fingerprint includes its fields' names.
type pattern[T any] struct {
	Name             string
	Schema, Relation glob
	Skip             bool
	Entry            T
}

func (p pattern[T]) exact() bool { return p.Schema.literal() && p.Relation.literal() }

// compare orders patterns by precedence: exact names first, then longer patterns. Between two of equal length, a skip
// wins because it publishes nothing, and after that the one with fewer wildcards.
func (p pattern[T]) compare(other pattern[T]) int {
	return cmp.Or(trueFirst(p.exact(), other.exact()), len(other.Name)-len(p.Name), trueFirst(p.Skip, other.Skip),
		strings.Count(p.Name, "*")-strings.Count(other.Name, "*"), strings.Compare(p.Name, other.Name))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// patterns are in order of precedence.
type patterns[T any] []pattern[T]

// match gives the first pattern that matches a table, or nil.
func (all patterns[T]) match(schema, relation string) *pattern[T] {
	for i := range all {
		if all[i].Schema.matches(schema) && all[i].Relation.matches(relation) {
			return &all[i]
		}
	}
	return nil
}

// appendTo adds the patterns to what a fingerprint covers. If there are none it must add nothing, not even an empty
// list, or the fingerprints that pipelines have stored would no longer match their files.
func (all patterns[T]) appendTo(parts []any) []any {
	if len(all) == 0 {
		return parts
	}
	return append(parts, all)
}

// targetEntry finds a target's entry for a captured table. In a target, the pattern * matches the tables of every
// schema, whereas under tables it matches only those of public.
func targetEntry[T any](exact map[string]T, rest patterns[T], table string) (entry T, ok bool) {
	if named, ok := exact[table]; ok {
		return named, true
	}
	schema, relation, _ := ParseTableName(table) // it is canonical
	p := rest.match(schema, relation)
	if i := slices.IndexFunc(rest, func(p pattern[T]) bool { return p.Name == "*" && !p.exact() }); p == nil && i >= 0 {
		p = &rest[i]
	}
	if p == nil || p.Skip {
		return entry, false
	}
	return p.Entry, true
}

// Table gives the entry for a captured table, if search is to keep it.
func (s *Search) Table(name string) (SearchTable, bool) {
	return targetEntry(s.Tables, s.patterns, name)
}

// Table gives the entry for a captured table, if ClickHouse is to keep it.
func (a *Analytics) Table(name string) (AnalyticsTable, bool) {
	return targetEntry(a.Tables, a.patterns, name)
}

// MaskedColumns lists the columns of a table that some target masks. exact is unset if only patterns mask any.
func (c *Config) MaskedColumns(table string) (columns []string, exact bool) {
	if c.Search != nil {
		entry, _ := c.Search.Table(table)
		columns, exact = lists.Keys(entry.Mask), len(c.Search.Tables[table].Mask) > 0
	}
	if c.Analytics != nil {
		entry, _ := c.Analytics.Table(table)
		columns, exact = lists.Union(columns, lists.Keys(entry.Mask)), exact || len(c.Analytics.Tables[table].Mask) > 0
	}
	return columns, exact
}
