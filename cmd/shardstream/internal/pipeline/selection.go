package pipeline

import (
	"cmp"
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// Selection is the flags that narrow a command. An empty field selects all.
type Selection struct {
	Tables, Shards []string
	// Keys are shard keys.
	Keys []string
	// Target is the name of a target, or of a kind.
	Target string
}

// Resolve is ResolveNames, and also asks the shards: for their tables if the selection names none,
// and otherwise whether the named ones exist.
func (p *Pipeline) Resolve(ctx context.Context, s Selection) (Selection, error) {
	s, err := p.ResolveNames(s)
	if err != nil {
		return s, err
	}
	if len(s.Tables) > 0 {
		return s, p.requireTables(ctx, s.Tables)
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	shards := source.Shards{}
	for _, name := range s.Shards {
		shards[name] = p.Shards[name]
	}
	s.Tables, err = shards.Tables(ctx, p.Config)
	s.Tables = slices.DeleteFunc(s.Tables, func(table string) bool { return !p.CanSelect(table, s.Keys) })
	return s, err
}

// ResolveNames checks a selection against the configuration, without asking any server. It gives the tables their
// canonical names, and fills in the shards if none is named. An empty list of tables stays empty.
func (p *Pipeline) ResolveNames(s Selection) (Selection, error) {
	if s.Target != "" && len(p.TargetsNamed(s.Target)) == 0 {
		names := cmp.Or(lists.Join(p.Targets, ", ", managed.Target.Name), "none in the configuration")
		return s, blame.Usagef("there is no target %q; there are %s", s.Target, names)
	}
	for _, name := range s.Shards {
		if _, err := p.ShardNamed(name); err != nil {
			return s, err
		}
	}
	if len(s.Shards) == 0 {
		s.Shards = p.Config.ShardNames()
	}
	s.Tables = slices.Clone(s.Tables)
	for i, name := range s.Tables {
		table, err := p.Config.ResolveTable(name)
		switch entry, _ := p.Config.Table(table); {
		case err != nil:
			return s, blame.Usagef("--table %v", err)
		case len(s.Keys) > 0 && entry.Reference != "":
			return s, blame.Usagef("table %s is a reference table, so it has no shard key for --key", table)
		case len(s.Keys) > 0 && !entry.Keyed():
			return s, blame.Usagef("table %s is local, so it has no shard key for --key", table)
		}
		s.Tables[i] = table
	}
	return s, nil
}

// CanSelect tells whether a table can have rows with the given shard keys. Every table can if there are none.
func (p *Pipeline) CanSelect(table string, keys []string) bool {
	entry, _ := p.Config.Table(table)
	return len(keys) == 0 || entry.Keyed()
}

// requireTables refuses a name that matches a pattern of the configuration but no table on any shard.
// Such a name is most likely misspelt.
func (p *Pipeline) requireTables(ctx context.Context, tables []string) error {
	matched := slices.DeleteFunc(slices.Clone(tables), p.Config.Names)
	found := p.Describe(ctx, matched)
	for _, table := range matched {
		if found.unanswered == nil && len(found.Shapes[table]) == 0 {
			return cmp.Or(found.problems[table], blame.Usagef("--table: no shard has a table %s", table))
		}
	}
	return nil
}
