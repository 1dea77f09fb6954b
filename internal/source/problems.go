package source

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
)

// Problem is something that stands in the pipeline's way, and what to do about it.
type Problem struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

func (p Problem) Error() string { return p.Cause + ": " + p.Fix }

// Qualified is the table's name in SQL.
func Qualified(table config.Table) string { return pg.Ident(table.Schema, table.Relation) }

type problems []Problem

func (p *problems) add(found bool, cause, fix string, args ...any) {
	if found {
		*p = append(*p, Problem{cause, fmt.Sprintf(fix, args...)})
	}
}

// Obstacles lists what keeps a table's changes from being streamed.
func (s *Shape) Obstacles(table config.Table) []Problem {
	switch {
	case s.OID == 0:
		return []Problem{{"it does not exist", "create it, or correct its name under tables (names are case-sensitive)"}}
	case s.Kind != "r" && s.Kind != "p":
		return []Problem{{"it is not a table", "capture the tables under it"}}
	}
	var found problems
	name := Qualified(table)
	found.add(len(s.PrimaryKey) == 0, "it has no primary key", "ALTER TABLE %s ADD PRIMARY KEY (...)", name)
	found.add(s.Deferrable, "its primary key is deferrable, so two rows can share a key within a transaction", "make the primary key NOT DEFERRABLE")
	found.add(s.HasHeirs, "other tables inherit from it", "use declarative partitioning")
	found.add(table.ShardKey != "" && s.Column(table.ShardKey) == nil, fmt.Sprintf("it has no column %q", table.ShardKey), "correct its shard_key")
	for _, c := range s.Columns {
		key := c.Name == table.ShardKey || slices.Contains(s.PrimaryKey, c.Name)
		found.add(key && c.Excluded, fmt.Sprintf("its key column %q is excluded", c.Name), "take it out of exclude")
		found.add(key && c.Withheld, fmt.Sprintf("its key column %q is generated, and this Postgres does not stream it", c.Name),
			"ALTER TABLE %s ALTER %s DROP EXPRESSION", name, pg.Ident(c.Name))
		found.add(c.Generated == "v", fmt.Sprintf("column %q is virtual, and Postgres refuses updates to a published table that has one", c.Name),
			"make it GENERATED ALWAYS AS (...) STORED")
	}
	for _, leaf := range s.Leaves {
		found.add(!leaf.Logged, leaf.Name+" is unlogged or foreign, so its changes are not in the WAL", "ALTER TABLE %s SET LOGGED", leaf.Name)
	}
	return found
}

// Problems lists the obstacles, and what would fail setup, a backfill or a later row.
func (s *Shape) Problems(table config.Table) []Problem {
	found, name := problems(s.Obstacles(table)), Qualified(table)
	if s.Kind != "r" && s.Kind != "p" {
		return found
	}
	key := s.Column(table.ShardKey)
	found.add(!s.Owned, "this role does not own it", "connect as its owner, or GRANT the owner's role to this one")
	found.add(s.Filtered, "row-level security hides rows from this role", "give the role BYPASSRLS, or ALTER TABLE %s NO FORCE ROW LEVEL SECURITY", name)
	found.add(key != nil && !key.NotNull, fmt.Sprintf("its shard key %q can be NULL", table.ShardKey),
		"ALTER TABLE %s ALTER %s SET NOT NULL", name, pg.Ident(table.ShardKey))
	for _, leaf := range s.Leaves {
		found.add(s.Owned && !leaf.Owned, "this role does not own partition "+leaf.Name, "ALTER TABLE %s OWNER TO the owner of %s", leaf.Name, name)
	}
	return found
}

// BlocksWrites tells whether the application's updates would fail while the table is published.
func (s *Shape) BlocksWrites() bool {
	return slices.ContainsFunc(s.Columns, func(c Column) bool { return c.Generated == "v" }) ||
		slices.ContainsFunc(s.Leaves, func(l Leaf) bool { return !l.Full && (len(s.PrimaryKey) == 0 || s.Deferrable) })
}
