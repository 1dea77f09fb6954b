package starter

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// mostIndexes bounds the suggestions, because each index costs writes in the store.
const mostIndexes = 5

var (
	emailColumn = regexp.MustCompile(`(^|_)e?_?mail(_address)?$`)
	notInAName  = regexp.MustCompile(`[^A-Za-z0-9_]+`)
)

type index struct {
	name, table, column string
	email               bool
	// rank is lower for a more useful index.
	rank int
}

// The ranks of an index, from the most useful. An index on a reference table comes after all of these, because any
// shard can answer a query on that table.
const (
	onEmail = iota
	onRowKey
	onOtherColumn
	rankCount
)

// suggestIndexes suggests an index on each email column or, if there is none, the most useful other index.
func suggestIndexes(entries []*entry, key *candidate) []index {
	var offers []index
	for _, e := range entries {
		if e.kind == skip || !e.table.capturable() {
			continue
		}
		for _, c := range e.table.columns() {
			secret := slices.Contains(e.secrets.leftOut, c.Name) || slices.Contains(e.secrets.inKey, c.Name)
			if isKeyLike(c) && e.table.streams(c.Name) && !secret && c.Name != key.keys[e.table] {
				offers = append(offers, offer(e, c, key))
			}
		}
	}
	slices.SortStableFunc(offers, func(a, b index) int { return a.rank - b.rank })
	best := lists.Filter(offers, func(i index) bool { return i.rank/2 == onEmail })
	if len(best) == 0 {
		best = offers[:min(len(offers), 1)]
	}
	best = best[:min(len(best), mostIndexes)]
	for i := range best {
		if slices.ContainsFunc(best[:i], func(other index) bool { return other.name == best[i].name }) {
			best[i].name += fmt.Sprint("_", i+1)
		}
	}
	return best
}

// offer names and ranks an index on a column. The rank is doubled, to leave room for a tie-break that prefers a table
// with a shard key.
func offer(e *entry, c source.Column, key *candidate) index {
	t := e.table
	i := index{table: t.name(), column: c.Name, email: isText(c) && emailColumn.MatchString(snake(c.Name))}
	if e.perTenant {
		i.table = t.copies[0].Name
	}
	i.name = fmt.Sprintf("%.55s", notInAName.ReplaceAllString(i.table+"_by_"+c.Name, "_"))
	rank := onOtherColumn
	switch {
	case i.email:
		rank = onEmail
	case t.rowKey()[len(t.rowKey())-1] == c.Name:
		rank = onRowKey
	}
	if e.kind == reference || e.perTenant || IsMigrations(t.relation) {
		rank += rankCount
	}
	i.rank = 2 * rank
	if key.keys[t] == "" && e.kind == local {
		i.rank++
	}
	return i
}

func (i index) String() string {
	options := fmt.Sprintf("table: %s, columns: [%s]", value(i.table), value(i.column))
	if i.email {
		options += ", normalize: [trim, lower]"
	}
	return fmt.Sprintf("%s: {%s}", mappingKey(i.name), options)
}
