package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/replica"
)

// keyTypes are the types of shard key whose text does not depend on a session's settings, which the fence relies on.
// Each maps to the kind of key that a placement must take for it.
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
	integrity := &integrityCheck{topology: p.topology, placement: p.placement, goal: newShard, leave: p.request.Leave}
	rules := []integrityRule{
		(*integrityCheck).checkSchemas, (*integrityCheck).checkUncopied,
		(*integrityCheck).checkReferrers, (*integrityCheck).checkReferents,
	}
	if p.request.Adopt {
		rules = []integrityRule{(*integrityCheck).checkSchemasGone}
	}
	if err := integrity.run(ctx, rules...); err != nil {
		return err
	}
	for _, problem := range integrity.problems {
		p.problem("%v", problem)
	}
	if err := p.eachShard(ctx, p.checkShard); err != nil || p.request.Adopt {
		return err
	}
	for _, problem := range p.tables.mismatches() {
		p.problem("%v", problem)
	}
	return p.checkSequencesDisjoint(ctx)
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
	return errors.Join(p.checkUncaptured(ctx, shard), p.checkSequences(ctx, shard), p.checkTriggers(ctx, shard))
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

func hasStableText(key *source.Column) bool {
	_, stable := keyTypes[key.Type.Name]
	return !key.Type.Array && (stable || len(key.Labels) > 0 || strings.HasSuffix(key.Type.Name, ".citext"))
}

// keyProblems says why the table's shard key cannot be fenced, or placed.
func keyProblems(p *control.Placement, shape *source.Shape) (problems []source.Problem) {
	key := shape.Column(shape.ShardKey)
	if !hasStableText(key) {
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

// checkUncaptured finds the uncaptured tables that seem to hold tenants' rows: those with a column named like a shard
// key, or with a foreign key to a sharded table.
func (p planner) checkUncaptured(ctx context.Context, shard *source.Shard) error {
	sharded, captured := p.tables[shard.Name].where(isSharded), p.tables[shard.Name].all()
	found, err := pg.All[struct{ Schema, Relation string }](ctx, shard, source.ApplicationTablesSQL+` AND (
			EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY ($1::text[]))
			OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND confrelid = ANY ($2)))
		AND c.oid <> ALL ($3) ORDER BY 1, 2`, shardKeysOf(sharded), oidsOf(sharded), oidsOf(captured))
	for _, table := range found {
		if name := config.TableName(table.Schema, table.Relation); !slices.Contains(p.request.Leave, name) {
			p.problem("shard %s, table %s: it holds tenants' rows and is not captured, so they would stay behind: "+
				"add it under tables, or pass --leave %[2]s",
				shard.Name, name)
		}
	}
	return err
}

func (p planner) checkSequences(ctx context.Context, shard *source.Shard) error {
	sequences, err := p.readSequences(ctx, shard)
	for _, s := range sequences {
		if !s.Writable {
			p.problem("shard %s: this role may not advance sequence %s: "+
				"GRANT SELECT, UPDATE ON SEQUENCE %[2]s to it", shard.Name, s.Name)
		}
		if s.Cache > 1 {
			p.warn("shard %s: sessions cache values of sequence %s, and could give out one that a moved row has: "+
				"ALTER SEQUENCE %[2]s CACHE 1", shard.Name, s.Name)
		}
	}
	return err
}

// checkSequencesDisjoint finds unique columns for which two shards draw the same values. Once one shard holds the
// other's rows, its own tenants' inserts would conflict with the copies.
func (p planner) checkSequencesDisjoint(ctx context.Context) (err error) {
	names, drawing := p.names(), map[string][]sequence{}
	for i, name := range names {
		if drawing[name], err = p.uniqueSequences(ctx, p.shards[name]); err != nil {
			return fmt.Errorf("shard %s: %w", name, err)
		}
		for _, earlier := range names[:i] {
			for _, pair := range pairSequences(drawing[earlier], drawing[name]) {
				if s := pair.source; !pair.disjoint() {
					p.problem("table %s: column %q is unique without the shard key, "+
						"and %s and %s draw the same values for it: "+
						"make the shard key part of the constraint, "+
						"or ALTER SEQUENCE %s on each shard to take turns (INCREMENT BY, RESTART) "+
						"or to have a range of its own (START, RESTART)", s.Table, s.Column, earlier, name, s.Name)
				}
			}
		}
	}
	return nil
}

func (p planner) checkTriggers(ctx context.Context, shard *source.Shard) error {
	names, err := pg.Column[string](ctx, shard, `
		SELECT format('%I on %s', tgname, tgrelid::regclass) FROM pg_trigger
		WHERE tgrelid = ANY ($1) AND tgenabled IN ('A', 'R') AND tgname !~ 'shardstream_' ORDER BY 1`,
		oidsOf(p.tables.copyableOn(shard.Name)))
	for _, name := range names {
		p.warn("shard %s: trigger %s also fires on replicas, "+
			"so it will see each copied change as a delete and an insert", shard.Name, name)
	}
	return err
}

// mismatches finds the tables that differ between the move's shards, so that one could not hold another's rows exactly.
func (v inventory) mismatches() (problems []source.Problem) {
	names := lists.Keys(v)
	for _, table := range v.copyable() {
		for _, name := range names[1:] {
			if what := difference(v[names[0]].shape(table), v[name].shape(table)); what != "" {
				cause := fmt.Sprintf("table %s differs between %s and %s in %s", table, names[0], name, what)
				problems = append(problems, source.Problem{Cause: cause, Fix: "make them alike"})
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
			parts[fmt.Sprintf("column %q", c.Name)] = fmt.Sprint(c.Type, c.NotNull, c.Generated)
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
