package source

import (
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

// rebase gives a stored shape the OIDs and column numbers of the table that pg_upgrade or a restore has recreated.
// Capture would otherwise take that for a different table, and backfill it.
//
// It returns whether the two are otherwise alike. If not, there was DDL too, and its effect on the rows is unknown.
func (s *Shape) rebase(copied *Shape) (alike bool) {
	alike = slices.EqualFunc(s.Columns, copied.Columns, sameDefinition) && slices.Equal(leafNames(s), leafNames(copied))
	s.OID, s.Published, s.LastNumber, s.Leaves = copied.OID, copied.Published, copied.LastNumber, copied.Leaves
	s.KeyEnforcers = copied.KeyEnforcers
	for i := range s.Columns {
		c := &s.Columns[i]
		now := copied.Column(c.Name)
		if now == nil && i < len(copied.Columns) && s.Column(copied.Columns[i].Name) == nil {
			now = &copied.Columns[i] // it was renamed, and must stay excluded if it was
		}
		c.Number = 0
		if now != nil {
			c.Number, c.TypeOID, c.Altered, c.Labels = now.Number, now.TypeOID, now.Altered, now.Labels
			c.Nested = now.Nested
		}
	}
	return alike
}

func sameDefinition(old, now Column) bool {
	kept := labelTexts(now.Labels)
	return old.Name == now.Name && old.Type == now.Type &&
		(old.Nested == nil || slices.Equal(lists.Union(labelTexts(old.Nested)), lists.Union(labelTexts(now.Nested)))) &&
		!slices.ContainsFunc(labelTexts(old.Labels), func(label string) bool { return !slices.Contains(kept, label) })
}

// labelTexts strips the OID and xmin from each of Column.Labels or Column.Nested.
func labelTexts(labels []string) []string {
	return lists.Map(labels, func(label string) string {
		_, _, text := splitPart(label)
		return text
	})
}

func leafNames(shape *Shape) []string {
	return lists.Union(lists.Map(shape.Leaves, func(leaf Leaf) string { return leaf.Name }))
}
