package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/source"
)

// Selection narrows a command. An empty field means all.
type Selection struct {
	Tables, Shards []string
	// Keys are shard keys.
	Keys   []string
	Target string
}

// Resolve checks a selection against the configuration, and fills in the tables and shards that it leaves open.
func (p *Pipeline) Resolve(ctx context.Context, s Selection) (Selection, error) {
	s, err := p.resolveNames(s)
	switch {
	case err != nil:
	case len(s.Tables) > 0:
		err = p.requireMatched(ctx, s.Tables)
	default:
		err = p.allTables(ctx, &s)
	}
	return s, err
}

// resolveNames is the part of Resolve that asks no server. It leaves the tables open.
func (p *Pipeline) resolveNames(s Selection) (Selection, error) {
	if _, err := p.TargetsNamed(s.Target); err != nil {
		return s, err
	}
	for _, name := range s.Shards {
		if _, err := p.ShardNamed(name); err != nil {
			return s, err
		}
	}
	if len(s.Shards) == 0 {
		s.Shards = p.Config.ShardNames()
	}
	given := s.Tables
	s.Tables = nil
	for _, name := range given {
		table, err := p.Config.ResolveTable(name)
		if err != nil {
			return s, Usage("--table " + err.Error())
		}
		switch entry, _ := p.Config.Table(table); {
		case len(s.Keys) > 0 && entry.Reference != "":
			return s, Usage(fmt.Sprintf("table %s is a reference table, so it has no shard key for --key", table))
		case len(s.Keys) > 0 && !entry.Keyed():
			return s, Usage(fmt.Sprintf("table %s is local, so it has no shard key for --key", table))
		}
		s.Tables = append(s.Tables, table)
	}
	return s, nil
}

// allTables fills in the tables of the selected shards.
func (p *Pipeline) allTables(ctx context.Context, s *Selection) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	shards := source.Shards{}
	for _, name := range s.Shards {
		shards[name] = p.Shards[name]
	}
	tables, err := shards.Tables(ctx, p.Config)
	s.Tables = slices.DeleteFunc(tables, func(name string) bool {
		entry, _ := p.Config.Table(name)
		return len(s.Keys) > 0 && !entry.Keyed()
	})
	return err
}

// requireMatched refuses a name that a pattern matches and no shard has, which is most likely misspelt.
func (p *Pipeline) requireMatched(ctx context.Context, tables []string) error {
	unnamed := slices.DeleteFunc(slices.Clone(tables), p.Config.Names)
	if len(unnamed) == 0 {
		return nil
	}
	found := p.describe(ctx, unnamed)
	for _, table := range unnamed {
		if found.unanswered == nil && len(found.shapes[table]) == 0 {
			return cmp.Or[error](found.problems[table], Usage(fmt.Sprintf("--table: no shard has a table %s", table)))
		}
	}
	return nil
}
