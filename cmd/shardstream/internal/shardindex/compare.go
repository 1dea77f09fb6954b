package shardindex

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// IsOn tells whether the shard's index reads the same columns for its key as a part of a global one.
func (i Index) IsOn(part config.IndexPart, table *schema.Table) bool {
	names := i.Part.KeyNames()
	if slices.Contains(names, "") { // an expression is unknown
		names = i.Columns
	}
	return slices.Equal(lists.Union(table.Places(names)), lists.Union(table.Places(part.KeyNames())))
}

// Difference says how a global index on the same columns would judge rows in another way, with the fix. It is empty if
// the global index only has more normalisers, which is usually why it was made.
func (i Index) Difference(global config.Index, part config.IndexPart, table *schema.Table) string {
	if i.Untranslated != "" {
		return fmt.Sprintf("%s has %s, which a global index cannot: index a generated column instead",
			i.Name, i.Untranslated)
	}
	theirs, _ := i.Part.Where.Bind(table) // a filter that does not fit differs
	ours, _ := part.Where.Bind(table)
	folds := !slices.ContainsFunc(table.Places(part.KeyNames()), func(n int) bool {
		return n < 0 || !table.Columns[n].Type.IsCitext()
	})
	lacking := lists.Filter(i.Normalize, func(name string) bool {
		return !slices.Contains(global.Normalize, name) && (name != "lower" || !folds)
	})
	switch {
	case !reflect.DeepEqual(ours, theirs) && i.Part.Where == nil:
		return i.Name + " covers every row, so it can refuse a key that was claimed: " +
			"remove where, or make it partial too"
	case !reflect.DeepEqual(ours, theirs):
		return fmt.Sprintf("%s covers only the rows where %s: give the global index the same where",
			i.Name, i.Predicate)
	case len(lacking) > 0:
		return fmt.Sprintf("%s counts more keys as equal: add %q to normalize", i.Name, lacking)
	case i.NullsEqual:
		return i.Name + " counts NULLs as equal, and a global index holds no row with a NULL in its key"
	}
	return ""
}
