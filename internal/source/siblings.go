package source

import (
	"fmt"
	"maps"
)

// siblings sums up the published relations of a table that has a schema for each tenant.
// A new tenant is made with the columns' latest names, while the file may still have the earlier ones.
type siblings struct {
	// renames has their renamed columns and their aliases, and stands in for the new relation's own history.
	renames Shape
	// dropped has the excluded columns that one of them no longer has under any name.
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
	for _, name := range s.entry.Exclude {
		all.dropped[name] = all.dropped[name] || s.Find(name) == nil
	}
}

// unmatchedExclusions keeps a new tenant from being published while an excluded column could be in it under another name.
func (v *Survey) unmatchedExclusions(s *Shape) (found problems) {
	others := v.siblings[s.Name]
	for _, name := range s.entry.Exclude {
		found.add(s.Find(name) == nil && (others == nil || !others.dropped[name]),
			fmt.Sprintf("it has no column %q to exclude, which may have been renamed", name),
			"correct the name in the file or remove it, and run `shardstream setup`")
	}
	return found
}
