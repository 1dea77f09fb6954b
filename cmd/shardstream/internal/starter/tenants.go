package starter

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// probedSchemas is how many of the schemas that are on several shards are searched for collisions.
const probedSchemas = 10

// tenants are schemas that hold the same tables, one schema a tenant.
type tenants struct {
	// schemas maps a schema's name to its tables. parts maps a table's name to each tenant's copy of it.
	schemas, parts map[string][]*table
	// glob matches the schemas' names.
	glob string
	// doubled lists the schemas that are on more than one shard.
	doubled []string
	// ambiguous is set if two shards have rows with the same schema and row key, so the schema cannot be the shard key.
	ambiguous bool
}

// findTenants looks for the largest family of schemas with much the same tables, and gives nil if that does not
// look like tenants.
func findTenants(tables []*table, shards int) *tenants {
	schemas := lists.Group(tables, func(t *table) string { return t.schema })
	inPublic := len(schemas[publicSchema])
	delete(schemas, publicSchema)
	family, size := largestFamily(schemas)
	found := &tenants{schemas: map[string][]*table{}, parts: map[string][]*table{}, glob: commonPrefix(family) + "*"}
	for _, name := range family {
		found.schemas[name] = schemas[name]
		for _, t := range schemas[name] {
			found.parts[t.relation] = append(found.parts[t.relation], t)
		}
		if slices.ContainsFunc(schemas[name], func(t *table) bool { return len(t.copies) > 1 }) {
			found.doubled = append(found.doubled, name)
		}
	}
	named := tenantWords.MatchString(snake(found.glob))
	switch {
	case len(family) == 1 && !firstTenant.MatchString(family[0]):
		return nil // such as project_tools
	case named:
		return found
	case len(family) < 2 || size < inPublic:
		return nil // such as archives of a few of public's tables
	case found.glob == "*" && len(family) <= 3 && shards > 1 && len(found.doubled) == len(family):
		return nil // such as live and staging, on each shard
	}
	return found
}

// firstTenant matches a name that is a tenant's even with no other like it.
var firstTenant = regexp.MustCompile(`(?i)^tenant[_-]|\d$`)

// largestFamily finds the largest group of schemas with similar tables, and counts the tables in them. It tries each of
// the commonest sets of tables as the model that the other schemas must resemble.
func largestFamily(schemas map[string][]*table) (family []string, size int) {
	const models = 20
	alike := lists.Group(lists.Keys(schemas), func(name string) string {
		return strings.Join(relationsOf(schemas[name]), "\x00")
	})
	groups := slices.SortedFunc(maps.Values(alike), func(a, b []string) int {
		return cmp.Or(len(b)-len(a), cmp.Compare(a[0], b[0]))
	})
	for _, model := range groups[:min(len(groups), models)] {
		var members []string
		tables := 0
		for _, group := range groups {
			if similar(schemas[model[0]], schemas[group[0]]) {
				members = append(members, group...)
				tables += len(group) * len(schemas[group[0]])
			}
		}
		// Several schemas beat a single one. Beyond that, the family with more tables wins.
		if cmp.Or(min(len(members), 2)-min(len(family), 2), tables-size) > 0 {
			family, size = members, tables
		}
	}
	slices.Sort(family)
	return family, size
}

// similar tells whether at least half of two schemas' tables are in both. It does not ask for all, because a migration
// may not have reached every tenant.
func similar(a, b []*table) bool {
	inEither := len(lists.Union(relationsOf(a), relationsOf(b)))
	inBoth := len(a) + len(b) - inEither
	return 2*inBoth >= inEither
}

func relationsOf(tables []*table) []string {
	return lists.Map(tables, func(t *table) string { return t.relation })
}

// leadingWord matches the tenant_ of tenant_acme and the t4 of t42.
var leadingWord = regexp.MustCompile(`^\pL+[_\d-]`)

// commonPrefix gives the word that all the names start with, or "". Part of a word does not count: what acme and acorn
// have in common says nothing of the next tenant's name.
func commonPrefix(names []string) string {
	prefixes := lists.Map(names, func(name string) string {
		return strings.TrimRight(leadingWord.FindString(name), "0123456789")
	})
	if len(slices.Compact(prefixes)) != 1 {
		return ""
	}
	return prefixes[0]
}

func (n *tenants) has(schema string) bool { return n != nil && n.schemas[schema] != nil }

// probed picks an evenly spaced sample of the schemas that are on several shards.
func (n *tenants) probed() (schemas []string) {
	count := min(len(n.doubled), probedSchemas)
	for i := range count {
		schemas = append(schemas, n.doubled[i*len(n.doubled)/count])
	}
	return schemas
}
