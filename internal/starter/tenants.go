package starter

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// probedSchemas is how many of the schemas that are on several shards are searched for collisions.
const probedSchemas = 10

// tenants are schemas that hold the same tables, one schema a tenant.
type tenants struct {
	// schemas gives each tenant's tables, and parts each tenant's copy of a table by the table's name.
	schemas, parts map[string][]*table
	// glob matches the schemas' names.
	glob string
	// doubled lists the schemas that are on more than one shard.
	doubled []string
	// ambiguous is set if a schema's name and a row key do not tell the shards' rows apart.
	ambiguous bool
}

// findTenants looks for the largest family of schemas with much the same tables, and gives nil if that does not
// look like tenants.
func findTenants(tables []*table, shards int) *tenants {
	schemas := map[string][]*table{}
	for _, t := range tables {
		schemas[t.schema] = append(schemas[t.schema], t)
	}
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

// largestFamily tries the commonest sets of tables as the model. Size counts the tables in the family.
func largestFamily(schemas map[string][]*table) (family []string, size int) {
	const models = 20
	alike := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		var relations []string
		for _, t := range schemas[name] {
			relations = append(relations, t.relation)
		}
		key := strings.Join(relations, "\x00")
		alike[key] = append(alike[key], name)
	}
	groups := slices.SortedFunc(maps.Values(alike), func(a, b []string) int {
		return cmp.Or(len(b)-len(a), cmp.Compare(a[0], b[0]))
	})
	for _, model := range groups[:min(len(groups), models)] {
		var members []string
		tables := 0
		for _, group := range groups {
			if similar(schemas[model[0]], schemas[group[0]]) {
				members, tables = append(members, group...), tables+len(group)*len(schemas[group[0]])
			}
		}
		if cmp.Or(min(len(members), 2)-min(len(family), 2), tables-size) > 0 {
			family, size = members, tables
		}
	}
	slices.Sort(family)
	return family, size
}

// similar allows for tenants that a migration has not reached: half of all the tables must be in both schemas.
func similar(a, b []*table) bool {
	inA := map[string]bool{}
	for _, t := range a {
		inA[t.relation] = true
	}
	both := len(filter(b, func(t *table) bool { return inA[t.relation] }))
	return 2*both >= len(a)+len(b)-both
}

// leadingWord matches the tenant_ of tenant_acme and the t of t42.
var leadingWord = regexp.MustCompile(`^(\pL+[_-])|^(\pL+)\d`)

// commonPrefix takes only a whole word, since what acme and acorn have in common says nothing of the next tenant.
func commonPrefix(names []string) string {
	var prefixes []string
	for _, name := range names {
		match := leadingWord.FindStringSubmatch(name)
		if match == nil {
			return ""
		}
		prefixes = append(prefixes, match[1]+match[2])
	}
	if len(slices.Compact(prefixes)) != 1 {
		return ""
	}
	return prefixes[0]
}

func (n *tenants) has(schema string) bool { return n != nil && n.schemas[schema] != nil }

// probed picks schemas that are on several shards, evenly from all that are.
func (n *tenants) probed() (schemas []string) {
	count := min(len(n.doubled), probedSchemas)
	for i := range count {
		schemas = append(schemas, n.doubled[i*len(n.doubled)/count])
	}
	return schemas
}

// merged stands for some copies of a table together, under the name that they have in the file.
func merged(relation string, parts []*table) *table {
	all := &table{schema: publicSchema, relation: relation}
	for _, t := range parts {
		all.copies = append(all.copies, t.copies...)
	}
	return all
}
