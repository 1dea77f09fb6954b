package source

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/schema"
)

// interpret completes each shape from its entry in the file and from its stored shape: its keys, the columns that are
// published, and its problem.
func (v *Survey) interpret() {
	byOID := make(map[uint32]*Shape, len(v.Tracked))
	for _, t := range v.Tracked {
		if t.Shape != nil && t.Shape.OID != 0 {
			byOID[t.Shape.OID] = t.Shape
		}
	}
	stored := func(name string) *Shape { return cmp.Or(byOID[v.Shapes[name].OID], v.Tracked[name].Shape) }
	v.siblings = map[string]*siblings{}
	// Published relations go first, because a new tenant's relation takes over their renames. See siblings.
	for _, fresh := range []bool{false, true} {
		for _, name := range lists.Keys(v.Shapes) {
			if v.neverPublished(name) == fresh {
				v.applyEntry(name, stored(name))
			}
		}
	}
	signatures := v.signatures()
	for name, s := range v.Shapes {
		if s.entry.Matched && s.entry.Only == nil {
			s.awaitApproval(signatures, v.Applied.Approved[s.Name], stored(name))
		}
		isNew := !v.captureStarted(name)
		s.Problem = v.problem(s, isNew)
		s.LeftOut = isNew && s.Problem != "" && s.entry.Matched
	}
}

// applyEntry sets a relation's table, keys and excluded columns.
//
// stored is the shape that capture last saw of the same relation, under any name. earlier is the one that it last saw
// under this name, which may be another relation. Either may be nil.
func (v *Survey) applyEntry(name string, stored *Shape) {
	s, earlier := v.Shapes[name], v.Tracked[name].Shape
	s.Name = TableOf(v.config, name)
	s.entry, _ = v.config.Table(s.Name)
	if others := v.siblings[s.Name]; others != nil && v.neverPublished(name) {
		earlier = &others.renames
	}
	s.followRenames(stored, earlier)
	s.inherit(v.config, stored)
	s.exclude(earlier, stored)
	s.chooseKeys(stored)
	s.keepOnly(stored)
	s.chooseIdentities()
	for _, ancestor := range s.facts.Ancestors {
		if table, captured := v.config.TableAt(ancestor[0], ancestor[1]); captured && table != s.Name {
			s.facts.capturedAncestor = table
		}
	}
	if s.Kind == schema.PerSchema && !v.neverPublished(name) {
		v.addSibling(s)
	}
}

// captureStarted tells whether a relation counts as captured: setup has handed it to capture, or capture has found it
// by a pattern and not left it out.
func (v *Survey) captureStarted(name string) bool {
	t, tracked := v.Tracked[name]
	return tracked && (t.Shape == nil || !t.Shape.LeftOut)
}

// neverPublished tells whether the relation's stored shape, if it has one, was not in the publication.
func (v *Survey) neverPublished(name string) bool {
	stored := v.Tracked[name].Shape
	return stored == nil || stored.Published == 0
}

// problem returns the first reason why a relation cannot be captured, or "". No setup has checked a table that capture
// discovers by itself, so that one gets all of setup's checks before it is published.
func (v *Survey) problem(s *Shape, isNew bool) string {
	found := s.obstacles()
	if s.Published == 0 && s.Discovered() {
		found = s.Problems()
	}
	if s.Kind == schema.PerSchema && s.Published == 0 && v.IsApplied() {
		found = append(found, v.unmatchedExclusions(s)...)
	}
	if isNew && s.entry.Matched {
		if name := v.Skipped[s.OID]; name != "" && !v.config.Names(s.Name) {
			found = append(found, precondition.TableExclusions.Failed(
				fmt.Sprintf("it was skipped as %s, or as a part of that", name), "give it an entry under tables"))
		}
		if held := s.Unapproved(); len(held) > 0 && s.Kind != schema.PerSchema {
			found = append([]Problem{ApprovalProblem(held)}, found...)
		}
	}
	if len(found) == 0 {
		return ""
	}
	return found[0].Error()
}

// followRenames fills in each column's former names, so that the file and the views may go on using them, and its
// retired labels. See applyEntry for stored and earlier.
func (s *Shape) followRenames(stored, earlier *Shape) {
	for i := range s.Columns {
		c := &s.Columns[i]
		var names []string
		if old := s.storedColumn(c, stored); old != nil {
			names, c.Ceded = append(slices.Clone(old.Former), old.Name), slices.Clone(old.Ceded)
			c.Retired = c.labelsLostSince(old)
		}
		if earlier != nil && earlier.OID != s.OID && earlier.Column(c.Name) != nil {
			names = append(names, earlier.Column(c.Name).Former...)
		}
		for _, name := range names {
			if s.Column(name) == nil {
				c.Former = lists.AppendNew(c.Former, name)
			} else if name != c.Name {
				c.Ceded = lists.AppendNew(c.Ceded, name)
			}
		}
	}
}

// chooseKeys sets the kind, the shard key and the row key.
//
// The row key is the primary key, or else the unique index with the fewest columns. The choice ignores the table's
// history, so that shards with the same definition agree. The one exception is that it avoids an index on columns that
// are held back, which depends on what stored, the last shape or nil, published.
func (s *Shape) chooseKeys(stored *Shape) {
	key := s.Find(s.entry.ShardKey)
	switch {
	case s.entry.Reference != "":
		s.Kind = schema.Reference
	case s.entry.Schemas != "":
		s.Kind = schema.PerSchema
	case s.entry.Local || key == nil && s.entry.Matched:
		s.Kind = schema.Local
	case key == nil:
		s.Kind, s.ShardKey = schema.Sharded, s.entry.ShardKey
	default:
		s.Kind, s.ShardKey = schema.Sharded, key.Name
	}
	s.KeyIndexed = slices.Contains(s.facts.Leading, s.ShardKey)

	heldBack := func(name string) bool {
		c := s.Column(name)
		return !s.allows(c) && (!c.Captured() || !s.storedColumn(c, stored).Captured())
	}
	rank := func(index uniqueIndex) int {
		switch {
		case index.Deferrable:
			return 3
		case index.Primary:
			return 0
		case slices.ContainsFunc(index.Columns, heldBack):
			return 2
		}
		return 1
	}
	slices.SortFunc(s.facts.Keys, func(a, b uniqueIndex) int {
		return cmp.Or(rank(a)-rank(b), len(a.Columns)-len(b.Columns), slices.Compare(a.Columns, b.Columns),
			cmp.Compare(a.Name, b.Name))
	})
	if len(s.facts.Keys) > 0 && !s.facts.Keys[0].Deferrable {
		s.PrimaryKey = s.facts.Keys[0].Columns
	}
	for _, index := range s.facts.Keys {
		wider := slices.ContainsFunc(index.Columns, func(name string) bool { return !s.IsKey(name) })
		if !index.Deferrable && !wider {
			s.KeyEnforcers = append(s.KeyEnforcers, index.OIDs...)
		}
	}
}

// KeyOnly tells whether the table's old rows are meant to be streamed with only their keys.
func (s *Shape) KeyOnly() bool { return s.KeyIdentity || s.hasVirtualColumn() }

// hasVirtualColumn tells whether Postgres would refuse to update the table while it is published with REPLICA IDENTITY
// FULL.
func (s *Shape) hasVirtualColumn() bool {
	return slices.ContainsFunc(s.Columns, func(c Column) bool { return c.Generated == "v" })
}

// hasPrimaryKey ignores a deferrable primary key, which Postgres does not accept as the default replica identity.
func (s *Shape) hasPrimaryKey() bool {
	return slices.ContainsFunc(s.facts.Keys, func(index uniqueIndex) bool { return index.Primary && !index.Deferrable })
}
