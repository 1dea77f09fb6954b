package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/replica"
)

// keyTypes maps a type of shard key to the kind of key that a placement must take for it.
var keyTypes = map[string]placement.KeyType{
	"int2": placement.Integer, "int4": placement.Integer, "int8": placement.Integer, "numeric": placement.Integer,
	"uuid": placement.UUID, "text": placement.Text, "varchar": placement.Text, "bpchar": placement.Text,
}

func (p planner) checkState(ctx context.Context, shard *source.Shard) error {
	state, err := shard.State(ctx)
	if errors.Is(err, pg.ErrNotSetUp) {
		p.problem("shard %s: %v", shard.Name, err)
		return nil
	}
	if state.Paused {
		p.problem("shard %s is paused: run `shardstream shard resume %[1]s`", shard.Name)
	}
	return err
}

// checkTables adds the problems that the shards' tables and rows pose for the move.
func (p planner) checkTables(ctx context.Context) error {
	if err := p.refreshTables(ctx); err != nil {
		return err
	}
	check := &integrityCheck{topology: p.topology, placement: p.placement, goal: newShard, leave: p.request.Leave}
	rules := switchRules
	if p.request.Adopt {
		rules = adoptRules
	} else {
		for _, problem := range p.tables.mismatches() {
			p.problem("%v", problem)
		}
	}
	if err := check.run(ctx, rules); err != nil {
		return err
	}
	for _, problem := range check.problems {
		p.problem("%v", problem)
	}
	if err := p.eachShard(ctx, p.checkShard); err != nil || p.request.Adopt {
		return err
	}
	return p.eachShard(ctx, p.warnOfUniqueness, p.warnOfDrawnKeys, p.warnOfTriggers,
		func(ctx context.Context, shard *source.Shard) error { return p.warnOfWhatStays(ctx, check, shard) })
}

func (p planner) checkShard(ctx context.Context, shard *source.Shard) error {
	for _, shape := range p.tables[shard.Name].all() {
		for _, problem := range p.checkTable(shard, shape) {
			p.problem("shard %s, table %s: %v", shard.Name, shape.Name, problem)
		}
	}
	if p.request.Adopt {
		return nil
	}
	if err := replica.CheckPrivilege(ctx, shard); err != nil {
		p.problem("shard %s: %v", shard.Name, err)
	}
	return nil
}

func (p planner) checkTable(shard *source.Shard, shape *source.Shape) (problems []source.Problem) {
	if hasKey(shape) && !shape.LeftOut {
		problems = keyProblems(p.placement, shape)
	}
	switch why := p.tables.whyNotCopyable(shape.Name); {
	case p.request.Adopt:
		if isSharded(shape) && !shape.LeftOut {
			problems = append(problems, shape.Problems()...)
		}
	case shape.Kind == schema.Reference:
		for _, peer := range p.peers[shard.Name] {
			if p.tables[peer].shape(shape.Name) == nil {
				problems = append(problems, source.Problem{
					Cause: "this reference table is missing on " + peer,
					Fix:   "create it, and fill it or set replicate: true",
				})
			}
		}
	case why == "":
		problems = append(problems, unpublishedColumns(shape)...)
	case isSharded(shape):
		p.warn("shard %s, table %s: it will not be copied, and any row of a moving key in it blocks the move: %s",
			shard.Name, shape.Name, why)
	}
	return problems
}

// keyProblems says why the table's shard key cannot be fenced, or placed.
func keyProblems(p *control.Placement, shape *source.Shape) (problems []source.Problem) {
	key := shape.Column(shape.ShardKey)
	if !fence.HasStableText(key) {
		problems = append(problems, source.Problem{
			Cause: "its shard key is " + key.Cast + ", which a session's settings can make print differently",
			Fix:   "shard by an integer, text, uuid or enum column",
		})
	}
	next, _ := placement.New(p.Move.Spec, p.Move.Shards) // it has been compiled
	if next.KeyType() != placement.Text && next.KeyType() != keyTypes[key.Type.Name] {
		problems = append(problems, source.Problem{
			Cause: fmt.Sprintf("its shard key is %s, and the new placement takes %s keys", key.Cast, next.KeyType()),
			Fix:   "use a ring, or ranges of that type",
		})
	}
	return problems
}

// unpublishedColumns finds the columns that the stream lacks, and that a copy would therefore lose.
func unpublishedColumns(shape *source.Shape) (problems []source.Problem) {
	const otherwise = ", or move the rows with another tool and run `shardstream reshard adopt`"
	for _, c := range shape.Columns {
		switch {
		case !c.Excluded || c.Generated != "":
		case c.Unapproved:
			problems = append(problems, source.Problem{
				Cause: fmt.Sprintf("column %q awaits approval, so its values would be lost", c.Name),
				Fix:   "run `shardstream setup` to publish it" + otherwise,
			})
		default:
			problems = append(problems, source.Problem{
				Cause: fmt.Sprintf("column %q is excluded, so its values would be lost", c.Name),
				Fix:   "for the move, take it out of exclude or add it to only" + otherwise,
			})
		}
	}
	return problems
}

// mismatches finds the tables that differ between the move's shards, so that one could not hold another's rows exactly.
func (v inventory) mismatches() (problems []source.Problem) {
	names := lists.Keys(v)
	for _, table := range v.copyable() {
		for _, name := range names[1:] {
			if what := difference(v[names[0]].shape(table), v[name].shape(table)); what != "" {
				cause := fmt.Sprintf("table %s differs between %s and %s in %s", table, names[0], name, what)
				problems = append(problems, precondition.MoveTablesAlike.Failed(cause, "make them alike"))
			}
		}
	}
	return problems
}

// difference names the first part in which two shapes differ, or is empty.
func difference(a, b *source.Shape) string {
	describe := func(s *source.Shape) map[string]string {
		parts := map[string]string{"its primary key": fmt.Sprintf("%q", s.PrimaryKey), "its shard key": s.ShardKey}
		for _, c := range s.Columns {
			parts[fmt.Sprintf("column %q", c.Name)] = fmt.Sprint(c.Type, c.NotNull, c.Generated, c.PartNames())
		}
		return parts
	}
	ours, theirs := describe(a), describe(b)
	for _, part := range slices.Concat(lists.Keys(ours), lists.Keys(theirs)) {
		if ours[part] != theirs[part] {
			return part
		}
	}
	return ""
}
