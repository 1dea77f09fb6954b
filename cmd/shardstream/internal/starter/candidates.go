package starter

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// ownKeys are names that many tables give their own keys, so sharing one does not relate two tables.
var ownKeys = oneOf(`id|uuid|name|key|code|version`)

// candidate is a column that the tables may be sharded by.
type candidate struct {
	name string
	// root is the key of the tenant table. Its table is nil if the shards have none.
	root column
	// keys maps each table to its column that holds the tenant, whatever that is called.
	keys map[*table]string
	// named counts the tables that call the column by this name, and below those that refer to a table in keys.
	named, below int
	values       spread
	score        float64
}

// candidates gives a candidate for each column name that looks like a reference to something.
func candidates(tables []*table) []*candidate {
	names := map[string]bool{}
	for _, t := range tables {
		for _, c := range t.columns() {
			thing, isID := stem(c.Name)
			leads := len(t.rowKey()) > 0 && t.rowKey()[0] == c.Name
			if isKeyLike(c) && (isID || leads || tenantWords.MatchString(thing) || t.parents[c.Name].table != nil) {
				names[c.Name] = true
			}
		}
	}
	all := lists.Map(lists.Keys(names), func(name string) *candidate { return newCandidate(tables, name) })
	return lists.Filter(all, (*candidate).plausible)
}

func newCandidate(tables []*table, name string) *candidate {
	c := &candidate{name: name, keys: map[*table]string{}}
	having := lists.Filter(tables, func(t *table) bool { return t.has(name) })
	c.named, c.root = len(having), cmp.Or(rootByForeignKeys(having, name), rootByName(tables, name))
	for _, t := range tables {
		if key := c.keyOf(t); key != "" {
			c.keys[t] = key
		}
	}
	return c
}

// plausible rules out a table's own id, and the id of a polymorphic reference, such as Rails's record_id beside
// record_type.
func (c *candidate) plausible() bool {
	thing, isID := stem(c.name)
	if !isID && ownKeys.MatchString(thing) {
		return false
	}
	for t, key := range c.keys {
		polymorphic := c.root.table == nil && t.has(thing+"_type") && !tenantWords.MatchString(thing)
		if !polymorphic && !t.keyedBy(key) {
			return true
		}
	}
	return false
}

// rootByForeignKeys finds the column that most of the tables' columns of one name lead to.
func rootByForeignKeys(tables []*table, name string) (root column) {
	votes := map[column]int{}
	for _, t := range tables {
		if t.parents[name].table == nil {
			continue
		}
		origin := column{t, name}.origin()
		votes[origin]++
		if votes[origin] > votes[root] {
			root = origin
		}
	}
	return root
}

// rootByName finds the table that a column is named after, as accounts is for account_id, or else one whose
// row key is a single column of that name.
func rootByName(tables []*table, name string) (root column) {
	thing, _ := stem(name)
	const exact, prefixed, sameKey = 3, 2, 1
	best := 0
	for _, t := range tables {
		if len(t.rowKey()) != 1 {
			continue
		}
		key, fit := t.rowKey()[0], 0
		switch one := singular(t.relation); {
		case key != name && snake(key) != "id" && snake(key) != "uuid":
		case one == thing:
			fit = exact
		case strings.HasSuffix(one, "_"+thing) && !t.has(name):
			fit = prefixed
		case key == name:
			fit = sameKey
		}
		if fit > best {
			best, root = fit, column{t, key}
		}
	}
	return root
}

// keyOf finds the column that holds a table's tenant: by its name, or else by a foreign key to the tenant table.
// Of several such foreign keys it takes the first that is required.
func (c *candidate) keyOf(t *table) (key string) {
	switch {
	case t == c.root.table:
		return c.root.name
	case t.has(c.name):
		return c.name
	}
	for _, col := range t.columns() {
		refers := t.parents[col.Name].table != nil && column{t, col.Name}.origin() == c.root
		if refers && col.NotNull || sameWords(col.Name, c.name) {
			return col.Name
		}
		if refers && key == "" {
			key = col.Name
		}
	}
	return key
}

// sameWords tells whether two names differ only in their style, as teamId and team_id do.
func sameWords(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", ""), strings.ReplaceAll(b, "_", ""))
}

// countBelow counts the tables that lack the column, and whose foreign keys lead to a table that has it.
func (c *candidate) countBelow(tables []*table) int {
	reached := lists.Set(slices.Collect(maps.Keys(c.keys)))
	spreadToChildren(tables, reached)
	return len(reached) - len(c.keys)
}

// spreadToChildren adds to a set every table whose foreign keys lead into it.
func spreadToChildren(tables []*table, set map[*table]bool) {
	for grew := true; grew; {
		grew = false
		for _, t := range tables {
			for _, parent := range t.parents {
				if set[parent.table] && !set[t] {
					set[t], grew = true, true
				}
			}
		}
	}
}
