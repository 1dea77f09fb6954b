package source

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
)

// identityColumns lists the columns that tell the table's rows apart in targets: the shard key, then the row key.
func (s *Shape) identityColumns() []string {
	if s.ShardKey == "" || slices.Contains(s.PrimaryKey, s.ShardKey) {
		return s.PrimaryKey
	}
	return append([]string{s.ShardKey}, s.PrimaryKey...)
}

func (s *Shape) prefersKey() bool { return s.entry.ReplicaIdentity == config.KeyIdentity }

// chooseIdentities plans each leaf's replica identity.
func (s *Shape) chooseIdentities() {
	for i, p := range s.facts.identities {
		s.facts.identities[i] = p.planCapture(s.identityColumns(), s.prefersKey(), s.Published != 0)
	}
	s.KeyIdentity = s.prefersKey() || s.FullRefusal() != ""
}

// FullRefusal says why the application's updates would fail under REPLICA IDENTITY FULL, or is "".
func (s *Shape) FullRefusal() string {
	for _, leaf := range s.facts.identities {
		if reason := leaf.refusal(identity{Clause: fullIdentity}, true); reason != "" {
			return reason
		}
	}
	return ""
}

// OtherPublication names a publication, other than a pipeline's, that has the table's updates or deletes, or is "".
func (s *Shape) OtherPublication() string {
	for _, leaf := range s.facts.identities {
		if name := leaf.otherPublication(); name != "" {
			return name
		}
	}
	return ""
}

// KeyIndexFix returns the DDL that the table needs before a key can be its replica identity, or "" if it needs none.
func (s *Shape) KeyIndexFix() string {
	columns := s.identityColumns()
	suits := func(k uniqueIndex) bool { return !k.Deferrable && allIn(columns, k.Columns) }
	if slices.ContainsFunc(s.facts.Keys, suits) {
		return ""
	}
	fix := "CREATE UNIQUE INDEX CONCURRENTLY"
	if s.RelKind == "p" {
		fix = "CREATE UNIQUE INDEX" // Postgres has no other way for a partitioned table
	}
	fix += fmt.Sprintf(" ON %s (%s)", s.Qualified(), pg.Idents(columns))
	if s.NullableKey() {
		return fmt.Sprintf("ALTER TABLE %s ALTER %s SET NOT NULL; %s", s.Qualified(), pg.Ident(s.ShardKey), fix)
	}
	return fix
}

// identityObstacles reports a table for which no replica identity both has its keys and leaves it writable.
func (s *Shape) identityObstacles() precondition.Failures {
	i := slices.IndexFunc(s.facts.identities, func(p identityPlan) bool { return p.chosen == "" })
	if i < 0 {
		return nil
	}
	leaf, columns := s.facts.identities[i], s.identityColumns()
	cause := s.FullRefusal() + ", so Postgres would refuse its updates under REPLICA IDENTITY FULL"
	otherwise := "publish all of its columns there, with no column list"
	if len(leaf.Virtual) > 0 {
		otherwise = "make the column STORED"
	}
	keys := leaf.keysWith(columns)
	if len(keys) == 0 {
		return []Problem{precondition.TableIdentity.Failed(cause+", and its key lacks the shard key",
			"%s, or %s, or give the table local: true", s.KeyIndexFix(), otherwise)}
	}
	reason := cmp.Or(leaf.refusal(keys[0], true), "other readers of its WAL rely on "+leaf.Present)
	return []Problem{precondition.TableIdentity.Failed(
		fmt.Sprintf("%s, and its key %q will not do either, since %s", cause, columns, reason),
		"have its other publications list those columns and filter by no others, or %s", otherwise)}
}

// identityProblems lists what keeps setup from giving the table the identity that its entry asks for.
func (s *Shape) identityProblems() (found precondition.Failures) {
	fix := s.KeyIndexFix()
	found.Add(precondition.TableIdentity, s.prefersKey() && !s.Discovered() && fix != "",
		"it has replica_identity: key, and its key lacks the shard key",
		"%s, or give the table replica_identity: full", fix)
	for _, p := range s.facts.identities {
		deliberate := p.Present != fullIdentity && p.Present != defaultIdentity && p.record == nil && !p.isManaged()
		found.Add(precondition.TableIdentity, s.entry.Matched && s.Published == 0 && p.alters() && deliberate,
			fmt.Sprintf("%s has REPLICA IDENTITY %s, which a pattern leaves alone", p.Name, p.Present),
			"give the table an entry of its own under tables")
	}
	return found
}

// IdentityNote says why the table does not get the replica identity that its entry asks for, or is "".
func (s *Shape) IdentityNote() string {
	if reason := s.FullRefusal(); reason != "" && !s.prefersKey() {
		return reason + ", so Postgres would refuse its updates under REPLICA IDENTITY FULL, " +
			"and it is streamed by its key: write replica_identity: key to keep it so"
	}
	i := slices.IndexFunc(s.facts.identities, func(p identityPlan) bool { return p.chosen == fullIdentity })
	if i < 0 || !s.prefersKey() {
		return ""
	}
	const full = "it has REPLICA IDENTITY FULL in spite of replica_identity: key, since "
	leaf := s.facts.identities[i]
	keys := leaf.keysWith(s.identityColumns())
	switch {
	case len(keys) == 0:
		return full + "its key lacks the shard key: " + s.KeyIndexFix()
	case leaf.refusal(keys[0], true) != "":
		return full + leaf.refusal(keys[0], true) + ": filter by key columns only"
	case slices.ContainsFunc(leaf.neededByPeers(), identity.isFull):
		return full + "another pipeline needs that: give the table replica_identity: key there too"
	}
	return fmt.Sprintf("%s%s may rely on that: if not, ALTER TABLE %s REPLICA IDENTITY %s",
		full, cmp.Or(leaf.otherReader(), "whoever set it"), leaf.Name, keys[0].Clause)
}
