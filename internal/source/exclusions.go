package source

import "slices"

// KeepExclusions carries exclusions over a rename, which must not publish what the configuration holds back.
//
// The WAL names columns and does not number them, so every name that an excluded column has borne stays
// excluded, whichever column takes it next, until the entry leaves the configuration.
func (s *Shape) KeepExclusions(earlier *Shape, exclude []string) {
	if earlier == nil {
		return
	}
	for name, entry := range earlier.Aliases {
		s.alias(name, entry, exclude)
	}
	for _, old := range earlier.Columns {
		now := slices.IndexFunc(s.Columns, func(c Column) bool { return c.Number == old.Number })
		if earlier.OID == s.OID && now >= 0 && s.Columns[now].Name != old.Name {
			s.alias(s.Columns[now].Name, earlier.Aliases[old.Name], exclude)
			s.alias(s.Columns[now].Name, old.Name, exclude)
		}
	}
}

func (s *Shape) alias(name, entry string, exclude []string) {
	if !slices.Contains(exclude, entry) {
		return
	}
	if s.Aliases == nil {
		s.Aliases = map[string]string{}
	}
	s.Aliases[name] = entry
	if c := s.Column(name); c != nil {
		c.Excluded = true
	}
}
