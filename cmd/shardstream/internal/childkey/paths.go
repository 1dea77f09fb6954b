package childkey

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/starter"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// resolver chooses the foreign keys by which one shard's tables get their shard keys.
type resolver struct {
	config *config.Config
	tables []*table
	via    []string
	// matched gets each entry of via that names a foreign key.
	matched map[string]bool
	// chosen has each child's foreign keys. The first that a row fills gives it its key.
	chosen map[*table][]*link

	// steps has parents before their children.
	steps        []*step
	lines, notes []string
}

func (r *resolver) resolve() (problems error) {
	r.findUnlistedKeys()
	r.chosen = map[*table][]*link{}
	var local []string
	for _, t := range r.tables {
		options := lists.Filter(t.links, func(l *link) bool { return r.leadsToKey(l.parent, map[*table]bool{t: true}) })
		named := r.named(options)
		switch {
		case t.isKeyed():
		case !r.mayGetKey(t) && len(options) > 0:
			r.note("%s is skipped or shared in the file, so it gets no key, though it refers to %s. "+
				"That can block a move.", t.name(), options[0])
		case !r.mayGetKey(t), len(options) == 0 && starter.IsMigrations(t.Relation):
		case len(options) == 0:
			local = append(local, t.name())
		case len(named) > 0:
			r.chosen[t] = named
		default:
			problems = errors.Join(problems, r.choose(t, options))
		}
	}
	if len(local) > 0 {
		r.note("No foreign key leads from these to a tenant, so their rows will not move: %s.", lists.Abridged(local))
	}
	for i := 0; problems == nil && i < len(r.tables); i++ {
		problems = r.giveKey(r.tables[i], nil)
	}
	return problems
}

// findUnlistedKeys finds the tables that have a column named like the others' shard key, and lack only their line.
func (r *resolver) findUnlistedKeys() {
	for _, keyed := range lists.Filter(r.tables, func(t *table) bool { return t.isKeyed() && !t.isTenants() }) {
		for _, t := range r.tables {
			if key := t.finished(keyed.key.Name); key != nil && !t.isKeyed() && r.mayGetKey(t) {
				r.setKey(t, key)
			}
		}
	}
}

func (r *resolver) mayGetKey(t *table) bool {
	name, _ := r.config.TableAt(t.Schema, t.Relation)
	entry, _ := r.config.Table(name)
	return !r.config.Skips(t.name()) && entry.Reference == "" && entry.Schemas == ""
}

// leadsToKey tells whether a table has a shard key, or can get one without going through the tables already seen.
func (r *resolver) leadsToKey(t *table, seen map[*table]bool) bool {
	if t.isKeyed() || seen[t] || !r.mayGetKey(t) {
		return t.isKeyed()
	}
	seen[t] = true
	return slices.ContainsFunc(t.links, func(l *link) bool { return r.leadsToKey(l.parent, seen) })
}

// spellings are the ways to name a foreign key in --via, the plainest first.
func (l *link) spellings() []string {
	table, others := l.child.name()+".", l.child.links
	own := lists.Filter(l.Own, func(name string) bool {
		return !slices.ContainsFunc(others, func(o *link) bool { return o != l && slices.Contains(o.Own, name) })
	})
	return lists.Map(append(own, l.Name), func(name string) string { return table + name })
}

// named picks the foreign keys that --via names, in its order.
func (r *resolver) named(options []*link) (links []*link) {
	for _, via := range r.via {
		for _, l := range options {
			if slices.Contains(l.spellings(), strings.TrimPrefix(via, "public.")) {
				links, r.matched[via] = lists.AppendNew(links, l), true
			}
		}
	}
	return links
}

// choose takes a table's only foreign key, or the only one that each row must fill. Among several the data cannot
// decide: an order's item may be for another tenant's product tomorrow, though none is today.
func (r *resolver) choose(t *table, options []*link) error {
	mandatory := lists.Filter(options, (*link).isMandatory)
	switch {
	case len(options) == 1:
		r.chosen[t] = options
	case len(mandatory) == 1:
		r.chosen[t] = mandatory
		r.note("%s takes its key from %s, its only such foreign key that cannot be NULL. --via chooses another.",
			t.name(), mandatory[0])
	default:
		fix := "choose the parent that its rows belong to"
		if len(mandatory) == 0 {
			fix += ", or several, of which the first that a row has counts"
		}
		return fmt.Errorf("table %s is ambiguous, since it has %d paths to a tenant: %s:%s",
			t.name(), len(options), fix, lists.Join(options, "", func(l *link) string {
				return fmt.Sprintf("\n  --via %s   (%s)", l.spellings()[0], l.parent.name())
			}))
	}
	return nil
}

// giveKey plans a child's key, after those of its parents. waiting has the descendants that have asked for it.
func (r *resolver) giveKey(t *table, waiting []*table) error {
	links := r.chosen[t]
	if t.isKeyed() || links == nil {
		return nil
	}
	if slices.Contains(waiting, t) {
		return fmt.Errorf("tables %s would take their keys from each other: choose another path for one, with --via",
			lists.Join(waiting[slices.Index(waiting, t):], " and ", (*table).name))
	}
	for _, l := range links {
		if err := r.giveKey(l.parent, append(waiting, t)); err != nil {
			return err
		}
	}
	first := links[0]
	if i := slices.Index(first.Other, first.parent.key.Name); i >= 0 && len(links) == 1 {
		r.setKey(t, t.column(first.Own[i])) // the foreign key holds the tenant's id already
		return nil
	}
	entry, _ := r.config.Table(t.name())
	key := r.newKey(entry, first.parent)
	if present := t.finished(key.Name); present != nil {
		r.setKey(t, present)
		return nil
	}
	key.NotNull = r.mustHaveKey(t, links)
	r.setKey(t, key)
	r.steps = append(r.steps, &step{t, links, entry.ReplicaIdentity == config.KeyIdentity})
	return nil
}

// newKey names a child's key as its entry does, or else as its parent does.
func (r *resolver) newKey(entry config.Table, parent *table) *column {
	key := *parent.key
	name := key.Name
	if parent.isTenants() {
		name = parent.Relation + "_" + name
	}
	name = cmp.Or(entry.ShardKey, name)
	if name != key.Name {
		key.Name, key.SQL = name, pg.Ident(name)
	}
	return &key
}

// mustHaveKey tells whether NOT NULL would refuse no write that succeeds today, and otherwise notes why.
func (r *resolver) mustHaveKey(t *table, links []*link) bool {
	if slices.ContainsFunc(links, func(l *link) bool { return l.isMandatory() && l.Enforced && l.parent.key.NotNull }) {
		return true
	}
	why := "its foreign key can be NULL"
	switch l := links[0]; {
	case l.Deferrable:
		why = "a deferrable foreign key lets a row come before its parent, and it then gets its key at the commit"
	case !l.Enforced:
		why = "its foreign key is not validated, or is only on partitions"
	case l.isMandatory():
		why = "that of " + l.parent.name() + " can"
	}
	r.note("The shard key of %s can be NULL, since %s. A row without one does not move.", t.name(), why)
	return false
}

func (r *resolver) setKey(t *table, key *column) {
	t.key = key
	entry, _ := r.config.Table(t.name())
	line := starter.ShardedLine(t.Schema, t.Relation, key.Name, entry)
	if entry.ShardKey == key.Name {
		line += " # the file says so already"
	}
	r.lines = append(r.lines, line)
}

func (r *resolver) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}
