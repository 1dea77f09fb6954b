package source

import (
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

// restrictions are the `exclude` and `only` lists of an entry.
type restrictions struct {
	Exclude []string `json:"exclude,omitzero"`
	Only    []string `json:"only,omitzero"`
}

// inherit keeps the restrictions of a table's old name in force after it is renamed to one that a pattern matches. They
// end when the file has an entry for the new name.
func (s *Shape) inherit(cfg *config.Config, stored *Shape) {
	if stored == nil || !s.entry.Matched {
		return
	}
	s.Inherited = stored.Inherited
	if old, _ := cfg.Table(stored.Name); stored.Name != s.Name && old.Restricted() {
		s.Inherited = s.Inherited.and(restrictions{old.Exclude, old.Only})
	}
	both := s.Inherited.and(restrictions{s.entry.Exclude, s.entry.Only})
	s.entry.Exclude, s.entry.Only = both.Exclude, both.Only
}

// and returns the restrictions that hold back whatever either of the two does. The receiver may be nil.
func (r *restrictions) and(other restrictions) *restrictions {
	if r == nil {
		return &other
	}
	other.Exclude = lists.Union(r.Exclude, other.Exclude)
	if other.Only == nil {
		other.Only = r.Only
	} else if r.Only != nil {
		other.Only = slices.DeleteFunc(slices.Clone(other.Only), func(name string) bool {
			return !slices.Contains(r.Only, name)
		})
	}
	return &other
}

// exclude applies the entry's `exclude` list, and follows the listed columns through renames. Renaming a column must
// not publish it.
//
// The WAL identifies columns by name, not by number. So every name that an excluded column has had stays excluded, even
// if another column takes it, until the file no longer excludes the column.
func (s *Shape) exclude(earlier ...*Shape) {
	for _, old := range slices.DeleteFunc(earlier, func(old *Shape) bool { return old == nil }) {
		for name, entry := range old.Aliases {
			s.alias(name, entry)
		}
		for _, c := range old.Columns {
			if now := s.ColumnByNumber(c.Number); old.OID == s.OID && now != nil && now.Name != c.Name {
				s.alias(now.Name, old.Aliases[c.Name])
				s.alias(now.Name, c.Name)
			}
		}
	}
	for i := range s.Columns {
		c := &s.Columns[i]
		c.Excluded = slices.Contains(s.entry.Exclude, c.Name) || s.Aliases[c.Name] != ""
	}
	s.restricted = s.entry.Restricted()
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

// allows tells whether the entry itself lets a column be published. keepOnly adds the row key's columns.
func (s *Shape) allows(c *Column) bool {
	listed := slices.ContainsFunc(s.entry.Only, func(name string) bool { return s.Find(name) == c })
	return c.Captured() && (s.entry.Only == nil || listed || c.Name == s.ShardKey)
}

// keepOnly applies the entry's `only` list, if it has one: it excludes every column but those listed and the keys.
//
// When a published table loses its primary key, a unique index becomes the row key, and that may be on a secret such as
// a token. So a column that was held back is published as a key only if it is in the primary key.
func (s *Shape) keepOnly(stored *Shape) {
	if s.entry.Only == nil {
		return
	}
	byIndex := !s.hasPrimaryKey() && stored != nil && stored.OID == s.OID && stored.Published != 0
	for i := range s.Columns {
		c := &s.Columns[i]
		key := s.IsKey(c.Name) && (!byIndex || s.storedColumn(c, stored).Captured())
		c.Excluded = c.Excluded || !s.allows(c) && !key
	}
}
