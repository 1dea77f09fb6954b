package starter

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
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
	config.Index
	name, remark string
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

// suggestIndexes adds to the unique indexes one on each email column that they lack or, if there would be none at all,
// the most useful other index. It names them all.
func suggestIndexes(unique []index, entries []*entry, key *candidate) []index {
	var offers []index
	for _, e := range entries {
		if e.kind == skip || !e.table.capturable() {
			continue
		}
		for _, c := range e.table.columns() {
			if isKeyLike(c) && c.Collation == "" && e.table.streams(c.Name) && !e.isSecret(c.Name) &&
				c.Name != key.keys[e.table] {
				offers = append(offers, offer(e, c, key))
			}
		}
	}
	slices.SortStableFunc(offers, func(a, b index) int { return a.rank - b.rank })
	best := lists.Filter(offers, func(i index) bool {
		return i.rank/2 == onEmail && !slices.ContainsFunc(unique, func(u index) bool {
			return u.Table == i.Table && slices.EqualFunc(u.Columns, i.Columns, config.KeyColumn.Equal)
		})
	})
	if len(unique)+len(best) == 0 {
		best = offers[:min(len(offers), 1)]
	}
	best = slices.Concat(unique, best[:min(len(best), mostIndexes)])
	for i := range best {
		name := best[i].Table + "_by_" + lists.Join(best[i].Columns, "_", config.KeyColumn.String)
		best[i].name = fmt.Sprintf("%.55s", notInAName.ReplaceAllString(name, "_"))
		if slices.ContainsFunc(best[:i], func(other index) bool { return other.name == best[i].name }) {
			best[i].name += fmt.Sprint("_", i+1)
		}
	}
	return best
}

func (e *entry) isSecret(column string) bool {
	return slices.Contains(e.secrets.leftOut, column) || slices.Contains(e.secrets.inKey, column)
}

// offer ranks an index on a column. The rank is doubled, to leave room for a tie-break that prefers a table
// with a shard key.
func offer(e *entry, c source.Column, key *candidate) index {
	t := e.table
	i := index{Index: config.Index{Table: t.name(), Columns: config.KeyColumns(c.Name)}}
	if e.perTenant {
		i.Table = t.copies[0].Name
	}
	rank := onOtherColumn
	switch {
	case isText(c) && emailColumn.MatchString(snake(c.Name)):
		rank, i.Normalize = onEmail, []string{"trim", "lower"}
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
	options := fmt.Sprintf("table: %s, columns: [%s]", value(i.Table), lists.Join(i.Columns, ", ", keyColumnText))
	if len(i.Normalize) > 0 {
		options += ", normalize: " + list(i.Normalize)
	}
	if i.Unique {
		options += ", unique: true"
	}
	if len(i.Where) > 0 {
		options += ", where: " + whereText(i.Where)
	}
	line := fmt.Sprintf("%s: {%s}", mappingKey(i.name), options)
	if i.remark != "" {
		line += " # " + oneLine(i.remark)
	}
	return line
}
