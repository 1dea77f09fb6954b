package source

import (
	"slices"

	"github.com/shardstream/shardstream/internal/config"
)

// Restrictions are an entry's exclude and only.
type restrictions struct {
	Exclude []string `json:"exclude,omitzero"`
	Only    []string `json:"only,omitzero"`
}

// inherit keeps a renamed table under the restrictions of its old name, until the file has an entry for the new one.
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

// and gives the restrictions that keep back whatever either does. The receiver may be nil.
func (r *restrictions) and(other restrictions) *restrictions {
	if r == nil {
		return &other
	}
	other.Exclude = sortedSet(slices.Concat(r.Exclude, other.Exclude))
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

// allows tells whether the entry lets a column be published, whether or not it is a key.
func (s *Shape) allows(c *Column) bool {
	listed := slices.ContainsFunc(s.entry.Only, func(name string) bool { return s.Find(name) == c })
	return c.Captured() && (s.entry.Only == nil || listed || c.Name == s.ShardKey)
}

// keepOnly excludes all but the keys and the columns that the entry lists, if it has such a list.
//
// When a published table loses its primary key, the unique index that is left may be on a secret.
// So only a primary key can bring out a column that was kept back.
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
