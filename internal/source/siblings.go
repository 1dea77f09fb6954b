package source

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/precondition"
)

// siblings summarises the published relations of a table that has a schema for each tenant.
//
// A new tenant's relation is created with the columns' latest names, while the file may still use earlier ones. It has
// no history of its own to connect the two, so it borrows that of its siblings.
type siblings struct {
	// renames holds only their renamed columns and their aliases.
	renames Shape
	// dropped has the excluded and masked columns that one of them no longer has under any name.
	dropped map[string]bool
}

func (v *Survey) addSibling(s *Shape) {
	if v.siblings[s.Name] == nil {
		v.siblings[s.Name] = &siblings{renames: Shape{Aliases: map[string]string{}}, dropped: map[string]bool{}}
	}
	all := v.siblings[s.Name]
	maps.Copy(all.renames.Aliases, s.Aliases)
	for _, c := range s.Columns {
		if len(c.Former) > 0 && all.renames.Column(c.Name) == nil {
			all.renames.Columns = append(all.renames.Columns, c)
		}
	}
	masked, _ := v.config.MaskedColumns(s.Name)
	for _, name := range slices.Concat(s.entry.Exclude, masked) {
		all.dropped[name] = all.dropped[name] || s.Find(name) == nil
	}
}

// unmatchedExclusions keeps a new tenant's relation from being published if it lacks a column that the file excludes
// or masks. The column could be there under another name, unless a sibling shows that it was dropped.
func (v *Survey) unmatchedExclusions(s *Shape) (found precondition.Failures) {
	others := v.siblings[s.Name]
	require := func(names []string, verb string) {
		for _, name := range names {
			found.Add(precondition.TableExclusions, s.Find(name) == nil && (others == nil || !others.dropped[name]),
				fmt.Sprintf("it has no column %q to %s, which may have been renamed", name, verb),
				"correct the name in the file or remove it, and run `shardstream setup`")
		}
	}
	require(s.entry.Exclude, "exclude")
	// A pattern's mask may be meant for other tables.
	if masked, exact := v.config.MaskedColumns(s.Name); exact || others != nil {
		require(masked, "mask")
	}
	return found
}
