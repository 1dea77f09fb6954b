package reshard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/postgres"
)

// keyTypes print alike whatever a session's settings are, which the fence relies on. Each has its kind of key.
var keyTypes = map[string]placement.KeyType{
	"int2": placement.Integer, "int4": placement.Integer, "int8": placement.Integer, "numeric": placement.Integer,
	"uuid": placement.UUID, "text": placement.Text, "varchar": placement.Text, "bpchar": placement.Text,
}

func (r *Resharder) checkShard(ctx context.Context, plan *Plan, shard *source.Shard) error {
	state, err := shard.State(ctx)
	if errors.Is(err, pg.ErrNotSetUp) {
		plan.problem("shard %s: %v", shard.Name, err)
		return nil
	} else if err != nil {
		return err
	}
	if state.Paused {
		plan.problem("shard %s is paused: run `shardstream shard resume %[1]s`", shard.Name)
	}
	shapes, err := r.inspect(ctx, shard, r.Config.TableNames())
	if err != nil {
		return err
	}
	for _, name := range r.Config.TableNames() {
		for _, problem := range checkTable(plan, r.Config.Tables[name], shapes[name]) {
			plan.problem("shard %s, table %s: %v", shard.Name, name, problem)
		}
	}
	if plan.request.Adopt {
		return nil
	}
	if err := postgres.CheckPrivilege(ctx, shard); err != nil {
		plan.problem("shard %s: %v", shard.Name, err)
	}
	return errors.Join(r.checkUncaptured(ctx, plan, shard, shapes), r.checkSequences(ctx, plan, shard), checkTriggers(ctx, plan, shard, shapes))
}

func checkTable(plan *Plan, table config.Table, shape *source.Shape) (problems []source.Problem) {
	add := func(found bool, cause, fix string) {
		if found {
			problems = append(problems, source.Problem{Cause: cause, Fix: fix})
		}
	}
	if table.ShardKey == "" {
		add(shape.OID == 0 && !plan.request.Adopt, "this reference table is missing", "create it, and fill it or set replicate: true")
		return problems
	}
	if problems = shape.Problems(); len(problems) > 0 {
		return problems
	}
	key := shape.Column(table.ShardKey)
	kind, stable := keyTypes[key.Type.Name]
	add(key.Type.Array || !stable && len(key.Labels) == 0 && !strings.HasSuffix(key.Type.Name, ".citext"),
		"its shard key is "+key.Cast+", which a session's settings can make print differently", "shard by an integer, text, uuid or enum column")
	next, _ := placement.New(plan.placement.Move.Spec, plan.placement.Move.Shards) // it has been compiled
	add(next.KeyType() != placement.Text && next.KeyType() != kind,
		fmt.Sprintf("its shard key is %s, and the new placement takes %s keys", key.Cast, next.KeyType()), "use a ring, or ranges of that type")
	for _, c := range shape.Columns {
		add(c.Excluded && c.Generated == "" && !plan.request.Adopt, fmt.Sprintf("column %q is excluded, so its values would be lost", c.Name),
			"take it out of exclude for the move, or move the rows with another tool and run `shardstream reshard adopt`")
	}
	return problems
}

// checkUncaptured finds the tables that have a shard key's column, or a foreign key to a sharded table.
func (r *Resharder) checkUncaptured(ctx context.Context, plan *Plan, shard *source.Shard, shapes map[string]*source.Shape) error {
	var keys []string
	var sharded []uint32
	for _, name := range r.shardedTables() {
		keys, sharded = append(keys, shapes[name].ShardKey), append(sharded, shapes[name].OID)
	}
	found, err := pg.All[struct{ Schema, Relation string }](ctx, shard.DB, source.ApplicationTablesSQL+` AND (
			EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY ($1::text[]))
			OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND confrelid = ANY ($2)))
		ORDER BY 1, 2`, keys, sharded)
	for _, table := range found {
		if name := config.TableName(table.Schema, table.Relation); shapes[name] == nil && !slices.Contains(plan.request.Leave, name) {
			plan.problem("shard %s, table %s: it holds tenants' rows and is not captured, so they would stay behind: add it under tables, or pass --leave %[2]s",
				shard.Name, name)
		}
	}
	return err
}

func (r *Resharder) checkSequences(ctx context.Context, plan *Plan, shard *source.Shard) error {
	sequences, err := r.readSequences(ctx, shard)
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
func (r *Resharder) checkSequencesApart(ctx context.Context, plan *Plan, course *course) error {
	names, drawing := course.names(), map[string][]sequence{}
	for i, name := range names {
		var err error
		if drawing[name], err = r.uniqueSequences(ctx, course.shards[name]); err != nil {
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

func checkTriggers(ctx context.Context, plan *Plan, shard *source.Shard, shapes map[string]*source.Shape) error {
	var tables []uint32
	for _, shape := range shapes {
		if shape.ShardKey != "" {
			tables = append(tables, shape.OID)
		}
	}
	names, err := pg.Column[string](ctx, shard.DB, `
		SELECT format('%I on %s', tgname, tgrelid::regclass) FROM pg_trigger
		WHERE tgrelid = ANY ($1) AND tgenabled IN ('A', 'R') AND tgname !~ 'shardstream_' ORDER BY 1`, tables)
	for _, name := range names {
		plan.warn("shard %s: trigger %s also fires on replicas, so it will see each copied change as a delete and an insert", shard.Name, name)
	}
	return err
}

// requireAlike makes sure that every shard of a move can hold the others' rows exactly.
func (r *Resharder) requireAlike(ctx context.Context, course *course) error {
	var first map[string]*source.Shape
	for _, name := range course.names() {
		shapes, err := r.shapes(ctx, course.shards[name])
		if err != nil {
			return fmt.Errorf("shard %s: %w", name, err)
		}
		if first == nil {
			first = shapes
		}
		for _, table := range r.shardedTables() {
			if what := difference(first[table], shapes[table]); what != "" {
				return source.Problem{Cause: fmt.Sprintf("table %s differs between %s and %s in %s", table, course.names()[0], name, what), Fix: "make them alike"}
			}
			if slices.ContainsFunc(shapes[table].Columns, func(c source.Column) bool { return c.Excluded && c.Generated == "" }) {
				return source.Problem{Cause: "table " + table + " has an excluded column, whose values would be lost", Fix: "take it out of exclude"}
			}
		}
	}
	return nil
}

func difference(a, b *source.Shape) string {
	describe := func(s *source.Shape) map[string]string {
		parts := map[string]string{"its primary key": fmt.Sprintf("%q", s.PrimaryKey)}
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
