package starter

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

// A candidate's score is a weighted count of the tables that it covers, multiplied by the factors that apply.
// A table that has the column under the candidate's name counts 1.
const (
	// weightOtherName is for a table that has the column under another name.
	weightOtherName = 0.4
	// weightBelow is for a table that lacks the column, and refers to one that has it.
	weightBelow = 0.25
	// The factors from sampled values can outweigh a few tables, but not a name such as tenant_id, because shards
	// that were loaded from one dump share the values of their real key too.
	factorTenantWord = 2.5
	factorNoRoot     = 0.5
	factorUnknown    = 0.8
	factorShared     = 0.6
	factorReference  = 0.45

	// A candidate is a rival if it has this share of the best one's score.
	rivalShare = 0.45
	// sampledCandidates is how many have their values looked at, and shownCandidates how many are listed.
	sampledCandidates, shownCandidates = 8, 4
)

// rank gives the likeliest shard keys, best first. Of those that refer to the same tenant table it keeps the best.
func (f *fleet) rank(ctx context.Context, tables []*table) []*candidate {
	all := candidates(tables)
	for _, c := range all {
		c.below = c.countBelow(tables)
		c.score = c.schemaScore()
	}
	byScore := func(a, b *candidate) int { return cmp.Compare(b.score, a.score) }
	slices.SortStableFunc(all, byScore)
	roots := map[column]bool{}
	all = lists.Filter(all, func(c *candidate) bool {
		repeated := c.root.table != nil && roots[c.root]
		roots[c.root] = true
		return !repeated
	})
	all = all[:min(len(all), sampledCandidates)]
	sampleEach(all, func(c *candidate) {
		c.values = f.spreadOf(ctx, c.sampledColumns(tables))
		c.score *= c.dataFactor()
	})
	slices.SortStableFunc(all, byScore)
	return all
}

func (c *candidate) schemaScore() float64 {
	score := float64(c.named) + weightOtherName*float64(len(c.keys)-c.named) + weightBelow*float64(c.below)
	thing, _ := stem(c.name)
	switch {
	case tenantWords.MatchString(thing):
		return score * factorTenantWord
	case c.root.table == nil:
		return score * factorNoRoot
	case tenantWords.MatchString(lastWord(singular(c.root.table.relation))):
		return score * factorTenantWord
	}
	return score
}

func (c *candidate) dataFactor() float64 {
	switch {
	case c.values == disjoint:
		return 1
	case c.root.table != nil && c.root.table.content == equal:
		return factorReference
	case c.values == shared:
		return factorShared
	}
	return factorUnknown
}

// sampledColumns picks a few tables with rows. The tenant table is the last resort, as some fleets copy it to
// all shards.
func (c *candidate) sampledColumns(tables []*table) (columns []column) {
	const few = 3
	for _, t := range tables {
		key := c.keys[t]
		if key != "" && t != c.root.table && t.content != empty && t.streams(key) && len(columns) < few {
			columns = append(columns, column{t, key})
		}
	}
	if len(columns) == 0 && c.root.table != nil {
		return []column{c.root}
	}
	return columns
}

// explain says which key was taken. Unless the choice is clear, it lists the others with their coverage.
func explain(ranked []*candidate, tables int) []string {
	if len(ranked) == 0 {
		return []string{"No column looks like a shard key, so tables are local. If there is one, give --shard-key."}
	}
	best := ranked[0]
	rivalled := len(ranked) > 1 && ranked[1].score >= rivalShare*best.score
	if !rivalled && 2*(len(best.keys)+best.below) > tables && best.values != shared {
		return []string{"The shard key is " + best.coverage(tables) + "."}
	}
	lines := []string{"The shard key looks like " + best.name + ". If it is not, run init again with --shard-key:"}
	for _, c := range ranked[:min(len(ranked), shownCandidates)] {
		lines = append(lines, "  "+c.coverage(tables))
	}
	return lines
}

func (c *candidate) coverage(tables int) string {
	text := fmt.Sprintf("%s: in %d of %d tables", c.name, len(c.keys), tables)
	if c.below > 0 {
		text += fmt.Sprintf(", with %d more below them", c.below)
	}
	if c.root.table != nil {
		text += "; the key of " + c.root.table.name()
	}
	return text + spreadRemarks[c.values]
}

var spreadRemarks = map[spread]string{disjoint: "; each shard has its own values", shared: "; the shards share values"}
