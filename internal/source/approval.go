package source

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// A pattern publishes tables and columns that nobody has looked at. Those that could be copies of what the file
// keeps back wait for the next setup, which warns of them.

// secret is a set of column names that marks a table, if it has all of them, and the columns to hold back then.
type signature struct{ marks, held []string }

// secrets has each name that an excluded column has borne. Of a table that is skipped by name or has an only,
// it has each column that is kept back and whose name no other table publishes, and the table's columns as a whole.
func (v *Survey) signatures() (all []signature) {
	names, published, restricted := v.config.ExcludedColumns(), map[string]bool{}, v.hidden
	for _, s := range v.hidden {
		s.entry.Only = []string{}
		s.chooseKeys(nil)
		s.keepOnly(nil)
	}
	for name, s := range v.Shapes {
		names = slices.AppendSeq(names, maps.Keys(s.Aliases))
		if s.entry.Only != nil {
			restricted = append(restricted, s)
		}
		if v.captureStarted(name) {
			for _, column := range cmp.Or(v.Tracked[name].Shape, s).CapturedNames() {
				published[column] = true
			}
		}
	}
	// The first setup has nothing to compare with, and is itself the approval.
	if len(v.Tracked) == 0 {
		restricted = nil
	}
	for _, s := range restricted {
		var whole signature
		for _, c := range s.Columns {
			whole.marks = append(whole.marks, c.Name)
			if c.Excluded {
				whole.held = append(whole.held, c.Name)
			}
			if c.Excluded && !published[c.Name] {
				names = append(names, c.Name)
			}
		}
		if len(whole.held) > 0 && !slices.ContainsFunc(all, func(o signature) bool { return slices.Equal(o.marks, whole.marks) }) {
			all = append(all, whole)
		}
	}
	for _, name := range sortedSet(names) {
		all = append(all, signature{[]string{name}, []string{name}})
	}
	return all
}

// awaitApproval holds back, until the next setup, the columns of a pattern's table that look like restricted ones.
// One that is being published already goes on.
func (s *Shape) awaitApproval(signatures []signature, approved []string, stored *Shape) {
	s.restricted = s.restricted || len(signatures) > 0
	var doubtful []string
	for _, signature := range signatures {
		if !slices.ContainsFunc(signature.marks, func(name string) bool { return s.Column(name) == nil }) {
			doubtful = append(doubtful, signature.held...)
		}
	}
	for i := range s.Columns {
		c := &s.Columns[i]
		old := s.storedColumn(c, stored)
		published := old.Captured() && !stored.LeftOut
		held := old != nil && old.Unapproved || slices.Contains(doubtful, c.Name) && !published
		if held && c.Captured() && !slices.Contains(approved, c.Name) {
			c.Excluded, c.Unapproved, s.restricted = true, true, true
		}
	}
}

// Unapproved lists the columns that wait for setup.
func (s *Shape) Unapproved() (names []string) {
	for _, c := range s.Columns {
		if c.Unapproved {
			names = append(names, c.Name)
		}
	}
	return names
}

// ApprovalProblem explains why columns wait for setup.
func ApprovalProblem(columns []string) Problem {
	return Problem{
		Cause: fmt.Sprintf("its columns %q have names that the file keeps back elsewhere", columns),
		Fix:   "exclude them here too, or skip the table; `shardstream setup` then publishes what the file allows",
	}
}

// Approve reads the shapes again as they will be once setup has applied these approvals.
func (v *Survey) Approve(approved map[string][]string) {
	for _, s := range v.Shapes {
		for i := range s.Columns {
			if c := &s.Columns[i]; c.Unapproved && slices.Contains(approved[s.Name], c.Name) {
				c.Excluded, c.Unapproved = false, false
			}
		}
		s.Problem = v.problem(s, s.LeftOut)
		s.LeftOut = s.LeftOut && s.Problem != ""
	}
}
