package source

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
)

// Restrictions are an entry's exclude and only.
type Restrictions struct {
	Exclude []string `json:"exclude,omitzero"`
	Only    []string `json:"only,omitzero"`
}

// inherit keeps a renamed table under the restrictions of its old name, until the file has an entry for the new one.
func (s *Shape) inherit(cfg *config.Config, same *Shape) {
	if same == nil || !s.entry.Matched {
		return
	}
	s.Inherited = same.Inherited
	if old, _ := cfg.Table(same.Name); same.Name != s.Name && old.Restricted() {
		s.Inherited = s.Inherited.and(Restrictions{old.Exclude, old.Only})
	}
	both := s.Inherited.and(Restrictions{s.entry.Exclude, s.entry.Only})
	s.entry.Exclude, s.entry.Only = both.Exclude, both.Only
}

// and gives the restrictions that keep back whatever either does. The receiver may be nil.
func (r *Restrictions) and(other Restrictions) *Restrictions {
	if r == nil {
		return &other
	}
	other.Exclude = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Exclude, other.Exclude))))
	if other.Only == nil {
		other.Only = r.Only
	} else if r.Only != nil {
		other.Only = slices.DeleteFunc(slices.Clone(other.Only), func(name string) bool { return !slices.Contains(r.Only, name) })
	}
	return &other
}

// exclude applies the entry's list, and carries it over renames, which must not publish what the file holds back.
//
// The WAL names columns and does not number them, so every name that an excluded column has borne stays
// excluded, whichever column takes it next, until the entry leaves the configuration.
func (s *Shape) exclude(earlier ...*Shape) {
	for _, old := range slices.DeleteFunc(earlier, func(old *Shape) bool { return old == nil }) {
		for name, entry := range old.Aliases {
			s.alias(name, entry)
		}
		for _, c := range old.Columns {
			if now := s.Counterpart(c.Number); old.OID == s.OID && now != nil && now.Name != c.Name {
				s.alias(now.Name, old.Aliases[c.Name])
				s.alias(now.Name, c.Name)
			}
		}
	}
	for i := range s.Columns {
		c := &s.Columns[i]
		c.Excluded = slices.Contains(s.entry.Exclude, c.Name) || s.Aliases[c.Name] != ""
	}
	s.guarded = s.entry.Restricted()
}

func (s *Shape) alias(name, entry string) {
	if !slices.Contains(s.entry.Exclude, entry) {
		return
	}
	if s.Aliases == nil {
		s.Aliases = map[string]string{}
	}
	s.Aliases[name] = entry
}

// keepOnly excludes all but the keys and the columns that the entry lists, if it has such a list.
func (s *Shape) keepOnly() {
	if s.entry.Only == nil {
		return
	}
	for i := range s.Columns {
		c := &s.Columns[i]
		listed := slices.ContainsFunc(s.entry.Only, func(name string) bool { return s.Find(name) == c })
		c.Excluded = c.Excluded || !listed && !s.IsKey(c.Name)
	}
}

// secrets gives the sets of column names that mark a table as a likely copy of restricted data:
// each name that any entry excludes, and all that each table's only leaves out.
func (v *Survey) secrets() (sets [][]string) {
	for _, name := range v.config.ExcludedColumns() {
		sets = append(sets, []string{name})
	}
	for _, t := range v.Tracked {
		if t.Shape == nil {
			continue
		}
		var left []string
		entry, _ := v.config.Table(t.Shape.Name)
		for _, c := range t.Shape.Columns {
			if entry.Only != nil && c.Excluded {
				left = append(left, c.Name)
			}
		}
		if len(left) > 0 && !slices.ContainsFunc(sets, func(set []string) bool { return slices.Equal(set, left) }) {
			sets = append(sets, left)
		}
	}
	return sets
}

// awaitApproval holds back, until the next setup, the columns of a pattern's table that look like restricted ones.
// One that is being published already goes on.
func (s *Shape) awaitApproval(secrets [][]string, approved []string, same *Shape) {
	s.guarded = s.guarded || len(secrets) > 0
	var doubtful []string
	for _, set := range secrets {
		if !slices.ContainsFunc(set, func(name string) bool { return s.Column(name) == nil }) {
			doubtful = append(doubtful, set...)
		}
	}
	for i := range s.Columns {
		c := &s.Columns[i]
		var old *Column
		if same != nil && same.OID == s.OID {
			old = same.Counterpart(c.Number)
		}
		published := old.Captured() && !same.LeftOut
		held := old != nil && old.Unapproved || slices.Contains(doubtful, c.Name) && !published
		if held && c.Captured() && !slices.Contains(approved, c.Name) {
			c.Excluded, c.Unapproved, s.guarded = true, true, true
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
		isNew := s.LeftOut
		for i := range s.Columns {
			if c := &s.Columns[i]; c.Unapproved && slices.Contains(approved[s.Name], c.Name) {
				c.Excluded, c.Unapproved = false, false
			}
		}
		s.Problem = v.problem(s, isNew)
		s.LeftOut = isNew && s.Problem != ""
	}
}
