package source

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// A leaf has one replica identity, which all of its publications share. Postgres refuses the application's updates and
// deletes if it does not suit every one of them, and checks that only when such a statement runs. So this file chooses
// among the identities that suit all, and prefers one that takes no column away from another reader of the WAL.

const (
	fullIdentity    = "FULL"
	defaultIdentity = "DEFAULT"
	noIdentity      = "NOTHING"
	indexIdentity   = "USING INDEX"
)

// identity is a replica identity.
type identity struct {
	// Clause is written as in ALTER TABLE. It is indexIdentity alone if the index has been dropped.
	Clause string `json:"clause"`
	// Columns is empty for FULL, and for an identity with no index behind it.
	Columns []string `json:"columns"`
}

func (i identity) isFull() bool { return i.Clause == fullIdentity }

func (i identity) has(columns []string) bool { return i.isFull() || allIn(columns, i.Columns) }

func (i identity) covers(other identity) bool {
	return i.isFull() || !other.isFull() && i.has(other.Columns)
}

func allIn(items, list []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(list, item) })
}

// publisher is a publication that has a leaf's updates or deletes.
type publisher struct {
	Name string `json:"name"`
	// Listed is its column list, or nil. Filtered has the columns of its row filter.
	Listed   []string `json:"listed"`
	Filtered []string `json:"filtered"`
	// OmitsStored is set if it leaves out stored generated columns, on a Postgres that minds.
	OmitsStored bool `json:"omits_stored"`
}

// leafIdentity is all that bears on one leaf's replica identity.
type leafIdentity struct {
	OID uint32 `json:"oid"`
	// Name is qualified and quoted.
	Name    string `json:"name"`
	Present string `json:"present"`
	// Owned is set if this role may alter it.
	Owned bool `json:"owned"`
	// Keys are the identities other than FULL that the leaf could have, the narrowest first.
	Keys []identity `json:"keys"`
	// Stored and Virtual list its generated columns.
	Stored  []string `json:"stored"`
	Virtual []string `json:"virtual"`
	// Others are its publications, apart from this pipeline's.
	Others []publisher `json:"others"`
	// Decoded is set if the database has a logical slot that reads without publications, and so reads every table.
	Decoded bool `json:"decoded"`

	// record is this pipeline's, or nil. peers has those of other pipelines, by the name of their publication.
	record *identityRecord
	peers  map[string]identityRecord
}

// resolve finds the columns of a clause.
func (l *leafIdentity) resolve(clause string) identity {
	for _, key := range l.Keys {
		if key.Clause == clause {
			return key
		}
	}
	return identity{Clause: clause}
}

func (l *leafIdentity) present() identity { return l.resolve(l.Present) }

// refusal says why Postgres would refuse the leaf's updates under an identity, or is "". published adds this pipeline's
// publication to the others.
func (l *leafIdentity) refusal(i identity, published bool) string {
	all := l.Others
	if published {
		all = append([]publisher{{}}, all...)
	}
	used := func(column string) bool { return i.has([]string{column}) }
	for _, p := range all {
		switch {
		case !i.isFull() && len(i.Columns) == 0:
			return "it has no replica identity"
		case !i.has(p.Filtered):
			return fmt.Sprintf("publication %s filters its rows by %q", p.Name, p.Filtered)
		case p.Listed != nil && (i.isFull() || !allIn(i.Columns, p.Listed)):
			return fmt.Sprintf("publication %s has a column list for it", p.Name)
		case p.Listed != nil:
		case slices.ContainsFunc(l.Virtual, used):
			return "it has a virtual column"
		case p.OmitsStored && slices.ContainsFunc(l.Stored, used):
			return fmt.Sprintf("publication %s leaves out its generated columns", p.Name)
		}
	}
	return ""
}

// blocksWrites tells whether the application's updates fail now.
func (l *leafIdentity) blocksWrites(published bool) bool {
	return l.refusal(l.present(), published) != ""
}

// isManaged tells whether the present identity is one that a pipeline asked for, and not one that a DBA has set since.
// Indexes are not told apart, because they can be renamed or dropped.
func (l *leafIdentity) isManaged() bool {
	matches := func(r identityRecord) bool {
		return r.Needed == l.Present ||
			strings.HasPrefix(r.Needed, indexIdentity) && strings.HasPrefix(l.Present, indexIdentity)
	}
	for _, peer := range l.peers {
		if matches(peer) {
			return true
		}
	}
	return l.record != nil && matches(*l.record)
}

// found returns the identity that the leaf had before any pipeline changed it. That is "", for unknown, if a release
// that kept no record has published it.
func (l *leafIdentity) found(published bool) string {
	switch managed := l.isManaged(); {
	case managed && l.record != nil:
		return l.record.Found
	case managed:
		return l.peers[lists.Keys(l.peers)[0]].Found
	case l.record == nil && l.Present == fullIdentity && (published || len(l.neededByPeers()) > 0):
		return ""
	}
	return l.Present
}

// neededByPeers lists the identities of the other pipelines. One that has no record is assumed to need the present one.
func (l *leafIdentity) neededByPeers() (needed []identity) {
	for _, name := range lists.Keys(l.peers) {
		needed = append(needed, l.resolve(l.peers[name].Needed))
	}
	for _, p := range l.Others {
		if _, recorded := l.peers[p.Name]; !recorded && strings.HasPrefix(p.Name, schemaPrefix) {
			needed = append(needed, l.present())
		}
	}
	return needed
}

// otherPublication names one of the leaf's publications that is not a pipeline's, or is "".
func (l *leafIdentity) otherPublication() string {
	for _, p := range l.Others {
		if !strings.HasPrefix(p.Name, schemaPrefix) {
			return p.Name
		}
	}
	return ""
}

// otherReader names something other than a pipeline that may rely on the leaf's old rows, or is "".
func (l *leafIdentity) otherReader() string {
	if name := l.otherPublication(); name != "" {
		return "publication " + name
	}
	if l.Decoded {
		return "another logical slot"
	}
	return ""
}

// pick returns the first candidate that leaves the leaf writable and covers what others need, or "". If updates are
// failing, mending that comes before the needs of others.
func (l *leafIdentity) pick(candidates, needed []identity, published bool) string {
	safe := func(i identity) bool { return l.refusal(i, published) == "" }
	candidates, needed = lists.Filter(candidates, safe), lists.Filter(needed, safe)
	for _, candidate := range candidates {
		if !slices.ContainsFunc(needed, func(i identity) bool { return !candidate.covers(i) }) {
			return candidate.Clause
		}
	}
	if len(candidates) > 0 && l.blocksWrites(published) {
		return candidates[0].Clause
	}
	return ""
}

// identityPlan is what should become of a leaf's identity and of its record.
type identityPlan struct {
	*leafIdentity
	// chosen is "" if no identity will do.
	chosen string
	next   identityRecord
}

func (p identityPlan) alters() bool { return p.chosen != "" && p.chosen != p.Present }

func (p identityPlan) records() bool {
	return p.chosen != "" && (p.record == nil || p.record.Needed != p.next.Needed)
}

// keysWith lists the identities other than FULL that include the columns. The present one comes first.
func (l *leafIdentity) keysWith(columns []string) []identity {
	return lists.Filter(append([]identity{l.present()}, l.Keys...), func(i identity) bool {
		return len(i.Columns) > 0 && i.has(columns)
	})
}

// planCapture chooses an identity under which the leaf's old rows have the columns.
func (l *leafIdentity) planCapture(columns []string, preferKey, published bool) identityPlan {
	full := []identity{{Clause: fullIdentity}}
	candidates := slices.Concat(full, l.keysWith(columns))
	if preferKey {
		candidates = slices.Concat(l.keysWith(columns), full)
	}
	plan := identityPlan{leafIdentity: l, next: identityRecord{Found: l.found(published)}}
	var needed []identity
	if l.otherReader() != "" {
		needed = append(needed, l.resolve(cmp.Or(plan.next.Found, l.Present)))
	}
	plan.next.Needed = l.pick(candidates, needed, true)
	if preferKey && l.Present == fullIdentity && l.record != nil && !l.isManaged() {
		candidates = slices.Concat(full, candidates) // whoever set it has a use for it
	}
	plan.chosen = l.pick(candidates, append(needed, l.neededByPeers()...), true)
	return plan
}

// planRelease chooses the identity for a leaf that the pipeline no longer streams: the one that was found, unless
// another pipeline needs more or updates would fail.
func (l *leafIdentity) planRelease() identityPlan {
	plan := identityPlan{leafIdentity: l, chosen: l.Present, next: identityRecord{Found: l.found(true)}}
	if l.record != nil && l.isManaged() && l.Owned {
		found := l.resolve(cmp.Or(plan.next.Found, l.Present))
		if strings.HasPrefix(found.Clause, indexIdentity) && len(found.Columns) == 0 {
			found = l.resolve(defaultIdentity) // its index is gone
		}
		needed := l.neededByPeers()
		candidates := slices.Concat([]identity{found}, needed, []identity{l.present()}, l.Keys,
			[]identity{{Clause: fullIdentity}})
		plan.chosen = cmp.Or(l.pick(candidates, needed, false), l.Present)
	}
	plan.next.Needed = plan.chosen
	return plan
}
