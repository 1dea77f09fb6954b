package source

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
)

// A pattern in the file captures new tables and columns that nobody has reviewed. One could be a copy of data that the
// file holds back, such as a backup of a table with an excluded column. So columns that look like held-back ones stay
// unpublished until the next setup, which warns of them and records its approval.

// signature recognises a copy of held-back data. If a table has all of the columns in marks, those in held need
// approval.
type signature struct{ marks, held []string }

// signatures returns a one-column signature for each name that an excluded column has had.
//
// A table that is skipped by name, or has an `only` list, adds two kinds. Each of its held-back columns gets one,
// unless some table publishes a column of that name. And all of its columns together get one, which matches a full
// copy.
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
	// Before the first setup no column is published, so common names such as id would all look held back. That setup is
	// itself the approval.
	if len(v.Tracked) == 0 {
		restricted = nil
	}
	for _, s := range restricted {
		var fullCopy signature
		for _, c := range s.Columns {
			fullCopy.marks = append(fullCopy.marks, c.Name)
			if c.Excluded {
				fullCopy.held = append(fullCopy.held, c.Name)
			}
			if c.Excluded && !published[c.Name] {
				names = append(names, c.Name)
			}
		}
		sameColumns := func(other signature) bool { return slices.Equal(other.marks, fullCopy.marks) }
		if len(fullCopy.held) > 0 && !slices.ContainsFunc(all, sameColumns) {
			all = append(all, fullCopy)
		}
	}
	for _, name := range lists.Union(names) {
		all = append(all, signature{[]string{name}, []string{name}})
	}
	return all
}

// awaitApproval excludes the columns of a pattern's table that match a signature, until setup approves them. A column
// that is already being published stays published. stored is the shape that capture last saw, or nil.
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

// Unapproved lists the columns that are held back until setup approves them.
func (s *Shape) Unapproved() []string { return s.namesOf(func(c *Column) bool { return c.Unapproved }) }

// ApprovalProblem explains why columns wait for setup.
func ApprovalProblem(columns []string) Problem {
	return precondition.TableExclusions.Failed(
		fmt.Sprintf("its columns %q have names that the file keeps back elsewhere", columns),
		"exclude them here too, or skip the table; `shardstream setup` then publishes what the file allows")
}

// Approve changes the shapes to what they will be once setup has stored these approvals, which are by table.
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
