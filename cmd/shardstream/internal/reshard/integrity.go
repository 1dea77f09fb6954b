package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// integrityCheck finds the rows that moving the keys in one direction would leave behind, or would separate from a row
// that they refer to. It uses the placement and not the fence, so it also works before the move has begun.
type integrityCheck struct {
	*topology
	placement *control.Placement
	// goal names the shard on which a unit is to end up: newShard or oldShard.
	goal func(placement.Unit) string
	// leave is Request.Leave. It applies only to tables that are left out of capture.
	leave []string

	problems []source.Problem
}

func newShard(unit placement.Unit) string { return unit.To }
func oldShard(unit placement.Unit) string { return unit.From }

// An integrityRule adds the problems that it finds on one shard.
type integrityRule func(*integrityCheck, context.Context, *source.Shard) error

// run applies the rules to each shard that would lose keys.
func (c *integrityCheck) run(ctx context.Context, rules ...integrityRule) error {
	return c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		if !slices.ContainsFunc(c.units, func(u placement.Unit) bool { return c.loses(shard.Name, u) }) {
			return nil
		}
		for _, rule := range rules {
			if err := rule(c, ctx, shard); err != nil {
				return err
			}
		}
		return nil
	})
}

// requireIntegrity returns the first problem that the rules find with moving each unit to the shard that goal names.
func (c *coordinator) requireIntegrity(
	ctx context.Context, goal func(placement.Unit) string, rules ...integrityRule,
) error {
	check := &integrityCheck{topology: c.topology, placement: c.placement, goal: goal, leave: c.State.Leave}
	if err := check.run(ctx, rules...); err != nil || len(check.problems) == 0 {
		return err
	}
	return check.problems[0]
}

func (c *integrityCheck) add(shard *source.Shard, shape *source.Shape, cause, fix string) {
	if shape.LeftOut {
		fix += "; or start the move with --leave " + shape.Name
	}
	problem := source.Problem{Cause: fmt.Sprintf("shard %s, table %s: %s", shard.Name, shape.Name, cause), Fix: fix}
	c.problems = lists.AppendNew(c.problems, problem)
}

func (c *integrityCheck) loses(shard string, unit placement.Unit) bool {
	return involves(unit, shard) && c.goal(unit) != shard
}

// destination names the shard that a key goes to from this one. It is empty if the key stays.
func (c *integrityCheck) destination(shard *source.Shard, key string) string {
	if unit, moving := c.placement.Unit(key); moving && c.loses(shard.Name, unit) {
		return c.goal(unit)
	}
	return ""
}

func (c *integrityCheck) isLeftBehind(shape *source.Shape) bool {
	return shape.LeftOut && slices.Contains(c.leave, shape.Name)
}

func isReadable(shape *source.Shape) bool { return shape.Owned && !shape.Filtered }

// checkSchemas refuses a shard that has a schema for each tenant.
func (c *integrityCheck) checkSchemas(_ context.Context, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].where(func(s *source.Shape) bool { return s.Kind == schema.PerSchema }) {
		c.add(shard, shape, "it has one schema a tenant, which a move cannot carry",
			"restore the tenant's schema on the new shard, drop it on this one, "+
				"and record that with `shardstream reshard adopt`")
	}
	return nil
}

// checkSchemasGone replaces checkSchemas for an adopted move. No fence covers a tenant's schema, so it must have been
// dropped from the old shard.
func (c *integrityCheck) checkSchemasGone(_ context.Context, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].all() {
		if tenant := shape.Tenant(); tenant != "" && c.destination(shard, tenant) != "" {
			c.add(shard, shape, fmt.Sprintf("the schema %q is still here, and would go on being captured", tenant),
				"drop it once the new shard has it")
		}
	}
	return nil
}

// checkUncopied finds rows of departing keys in the tables that the move cannot copy.
func (c *integrityCheck) checkUncopied(ctx context.Context, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].where(isSharded) {
		why := c.tables.whyNotCopyable(shape.Name)
		if why == "" || c.isLeftBehind(shape) {
			continue
		}
		if !hasKey(shape) || !isReadable(shape) {
			c.add(shard, shape, "it may hold rows of the moving keys, which would stay behind", why)
			continue
		}
		query := rowQuery{leaves: shape.Leaves, key: keySQL("t", shape)}
		err := c.eachDeparting(ctx, shard, query, func(key, _ string) bool {
			c.add(shard, shape,
				fmt.Sprintf("it holds rows of moving keys, such as %q, which would stay behind", key), why)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keySQL is a row's shard key as text, or NULL.
func keySQL(row string, shape *source.Shape) string {
	return fmt.Sprintf(`CASE WHEN %s.%s IS NOT NULL THEN format('%%s', %[1]s.%[2]s) END COLLATE "C"`,
		row, pg.Ident(shape.ShardKey))
}

// rowQuery is the parts of a query over the rows t of some leaves. All but the leaves are SQL, and key is required.
type rowQuery struct {
	leaves []source.Leaf
	// key is a shard key as text, and value any other text to select with it.
	key, value      string
	join, condition string
}

// eachDeparting visits the keys that a query finds and that leave the shard, each with its value, until visit is done.
// It may visit a pair more than once.
func (c *integrityCheck) eachDeparting(
	ctx context.Context, shard *source.Shard, q rowQuery, visit func(key, value string) (done bool),
) error {
	return eachRange(ctx, shard, q.leaves, func(leaf source.Leaf, from, to string) (bool, error) {
		rows, err := pg.All[struct{ Key, Value string }](ctx, shard, fmt.Sprintf(`
			SELECT DISTINCT %s, %s FROM ONLY %s t %s
			WHERE t.ctid >= $1::tid AND t.ctid < $2::tid AND %s
			AND coalesce(%[1]s = ANY ($3), $3 IS NULL AND %[1]s IS NOT NULL)`,
			q.key, cmp.Or(q.value, "''"), leaf.Name, q.join, cmp.Or(q.condition, "true")), from, to, c.keys)
		for _, row := range rows {
			if c.destination(shard, row.Key) != "" && visit(row.Key, row.Value) {
				return true, nil
			}
		}
		return false, pg.WithoutValues(err)
	})
}
