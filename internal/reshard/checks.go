package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/replica"
)

// keyTypes print alike whatever a session's settings are, which the fence relies on. Each has its kind of key.
var keyTypes = map[string]placement.KeyType{
	"int2": placement.Integer, "int4": placement.Integer, "int8": placement.Integer, "numeric": placement.Integer,
	"uuid": placement.UUID, "text": placement.Text, "varchar": placement.Text, "bpchar": placement.Text,
}

func checkState(ctx context.Context, plan *Plan, shard *source.Shard) error {
	state, err := shard.State(ctx)
	if errors.Is(err, pg.ErrNotSetUp) {
		plan.problem("shard %s: %v", shard.Name, err)
		return nil
	}
	if state.Paused {
		plan.problem("shard %s is paused: run `shardstream shard resume %[1]s`", shard.Name)
	}
	return err
}

// check adds all that the shards' tables and rows have against the move.
func (c *course) check(ctx context.Context, plan *Plan) error {
	d := &departure{course: c, placement: plan.placement, goal: newShard, leave: plan.request.Leave}
	checks := []departureCheck{(*departure).checkSchemasGone}
	if !plan.request.Adopt {
		checks = []departureCheck{
			(*departure).checkSchemas, (*departure).checkUncarried,
			(*departure).checkReferrers, (*departure).checkReferents,
		}
	}
	if err := d.run(ctx, checks...); err != nil {
		return err
	}
	for _, problem := range d.problems {
		plan.problem("%v", problem)
	}
	err := c.eachShard(func(shard *source.Shard) error { return c.checkShard(ctx, plan, shard) })
	if err != nil || plan.request.Adopt {
		return err
	}
	for _, problem := range c.tables.unlike() {
		plan.problem("%v", problem)
	}
	return c.checkSequencesApart(ctx, plan)
}

func (c *course) checkShard(ctx context.Context, plan *Plan, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].all() {
		for _, problem := range c.checkTable(plan, shard, shape) {
			plan.problem("shard %s, table %s: %v", shard.Name, shape.Name, problem)
		}
	}
	if plan.request.Adopt {
		return nil
	}
	if err := replica.CheckPrivilege(ctx, shard); err != nil {
		plan.problem("shard %s: %v", shard.Name, err)
	}
	return errors.Join(
		checkUncaptured(ctx, plan, shard, c.tables[shard.Name]), c.checkSequences(ctx, plan, shard),
		checkTriggers(ctx, plan, shard, c.tables.carriedOn(shard.Name)))
}

func (c *course) checkTable(plan *Plan, shard *source.Shard, shape *source.Shape) (problems []source.Problem) {
	if hasKey(shape) && !shape.LeftOut {
		problems = keyProblems(plan.placement, shape)
	}
	switch why := c.tables.whyNotCarried(shape.Name); {
	case plan.request.Adopt:
		if isSharded(shape) && !shape.LeftOut {
			problems = append(problems, shape.Problems()...)
		}
	case shape.Kind == schema.Reference:
		for _, peer := range c.peers[shard.Name] {
			if c.tables[peer].shape(shape.Name) == nil {
				problems = append(problems, source.Problem{
					Cause: "this reference table is missing on " + peer,
					Fix:   "create it, and fill it or set replicate: true",
				})
			}
		}
	case why == "":
		problems = append(problems, heldBack(shape)...)
	case isSharded(shape):
		plan.warn("shard %s, table %s: it will not be copied, and any row of a moving key in it blocks the move: %s",
			shard.Name, shape.Name, why)
	}
	return problems
}

func printsAlike(key *source.Column) bool {
	_, stable := keyTypes[key.Type.Name]
	return !key.Type.Array && (stable || len(key.Labels) > 0 || strings.HasSuffix(key.Type.Name, ".citext"))
}

// keyProblems says why the table's shard key cannot be fenced, or placed.
func keyProblems(p *control.Placement, shape *source.Shape) (problems []source.Problem) {
	key := shape.Column(shape.ShardKey)
	if !printsAlike(key) {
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

// heldBack names the columns that the stream lacks, and so the copy would.
func heldBack(shape *source.Shape) (problems []source.Problem) {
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

// checkUncaptured finds the tables that have a shard key's column, or a foreign key to a sharded table.
func checkUncaptured(ctx context.Context, plan *Plan, shard *source.Shard, tables *shardTables) error {
	var keys []string
	sharded := tables.where(isSharded)
	for _, shape := range sharded {
		keys = append(keys, shape.ShardKey)
	}
	found, err := pg.All[struct{ Schema, Relation string }](ctx, shard, source.ApplicationTablesSQL+` AND (
			EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY ($1::text[]))
			OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND confrelid = ANY ($2)))
		AND c.oid <> ALL ($3) ORDER BY 1, 2`, keys, oidsOf(sharded), oidsOf(tables.all()))
	for _, table := range found {
		if name := config.TableName(table.Schema, table.Relation); !slices.Contains(plan.request.Leave, name) {
			plan.problem("shard %s, table %s: it holds tenants' rows and is not captured, so they would stay behind: add it under tables, or pass --leave %[2]s",
				shard.Name, name)
		}
	}
	return err
}

func (c *course) checkSequences(ctx context.Context, plan *Plan, shard *source.Shard) error {
	sequences, err := c.readSequences(ctx, shard)
	for _, s := range sequences {
		if !s.Writable {
			plan.problem("shard %s: this role may not advance sequence %s: GRANT SELECT, UPDATE ON SEQUENCE %[2]s to it", shard.Name, s.Name)
		}
		if s.Lot > 1 {
			plan.warn("shard %s: sessions cache values of sequence %s, and could give out one that a moved row has: ALTER SEQUENCE %[2]s CACHE 1", shard.Name, s.Name)
		}
	}
	return err
}

// checkSequencesApart finds the unique values that two shards would both give out. Once one of them holds
// the other's rows, its own tenants' inserts would fail on the copies, or the copies on them.
func (c *course) checkSequencesApart(ctx context.Context, plan *Plan) error {
	names, drawing := c.names(), map[string][]sequence{}
	for i, name := range names {
		var err error
		if drawing[name], err = c.uniqueSequences(ctx, c.shards[name]); err != nil {
			return fmt.Errorf("shard %s: %w", name, err)
		}
		for _, earlier := range names[:i] {
			for _, pair := range pairSequences(drawing[earlier], drawing[name]) {
				if s := pair.giver; !pair.apart() {
					plan.problem("table %s: column %q is unique without the shard key, and %s and %s draw the same values for it: "+
						"make the shard key part of the constraint, or ALTER SEQUENCE %s on each shard to take turns (INCREMENT BY, RESTART) "+
						"or to have a range of its own (START, RESTART)", s.Table, s.Column, earlier, name, s.Name)
				}
			}
		}
	}
	return nil
}

func checkTriggers(ctx context.Context, plan *Plan, shard *source.Shard, shapes []*source.Shape) error {
	names, err := pg.Column[string](ctx, shard, `
		SELECT format('%I on %s', tgname, tgrelid::regclass) FROM pg_trigger
		WHERE tgrelid = ANY ($1) AND tgenabled IN ('A', 'R') AND tgname !~ 'shardstream_' ORDER BY 1`, oidsOf(shapes))
	for _, name := range names {
		plan.warn("shard %s: trigger %s also fires on replicas, so it will see each copied change as a delete and an insert", shard.Name, name)
	}
	return err
}

// unlike names the tables of which one shard of a move could not hold another's rows exactly.
func (v inventory) unlike() (problems []source.Problem) {
	names := slices.Sorted(maps.Keys(v))
	for _, table := range v.carried() {
		for _, name := range names[1:] {
			if what := difference(v[names[0]].shape(table), v[name].shape(table)); what != "" {
				cause := fmt.Sprintf("table %s differs between %s and %s in %s", table, names[0], name, what)
				problems = append(problems, source.Problem{Cause: cause, Fix: "make them alike"})
			}
		}
	}
	return problems
}

func difference(a, b *source.Shape) string {
	describe := func(s *source.Shape) map[string]string {
		parts := map[string]string{"its primary key": fmt.Sprintf("%q", s.PrimaryKey), "its shard key": s.ShardKey}
		for _, c := range s.Columns {
			parts[fmt.Sprintf("column %q", c.Name)] = fmt.Sprint(c.Type, c.NotNull, c.Generated)
		}
		return parts
	}
	ours, theirs := describe(a), describe(b)
	for _, part := range slices.Concat(slices.Sorted(maps.Keys(ours)), slices.Sorted(maps.Keys(theirs))) {
		if ours[part] != theirs[part] {
			return part
		}
	}
	return ""
}
