package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// integrityCheck probes the preconditions of moving the keys in one direction. It uses the placement and not the fence,
// so it also works before the move has begun.
type integrityCheck struct {
	*topology
	placement *control.Placement
	// goal names the shard on which a unit is to end up: newShard or oldShard.
	goal func(placement.Unit) string
	// leave is Request.Leave. It does not apply to tables that are captured.
	leave []string

	// problems are each a source.Problem, or wrap one.
	problems  []error
	relations map[string][]*relation
}

func newShard(unit placement.Unit) string { return unit.To }
func oldShard(unit placement.Unit) string { return unit.From }

// An integrityRule adds the problems that it finds with the keys that leave one shard.
type integrityRule func(*integrityCheck, context.Context, *source.Shard) error

// The rules for each occasion. The application goes on writing, so each reads the rows again.
var (
	rowRules = []integrityRule{
		(*integrityCheck).checkUncaptured, (*integrityCheck).checkUncopied, (*integrityCheck).checkLargeObjects,
		(*integrityCheck).checkReferrers, (*integrityCheck).checkDeferrable, (*integrityCheck).checkOtherPipelines,
	}
	rollbackRules = slices.Concat([]integrityRule{
		(*integrityCheck).checkSchemas, (*integrityCheck).checkLedgers, (*integrityCheck).checkSequences,
	}, rowRules, []integrityRule{(*integrityCheck).checkReferents})
	// switchRules are also those of a plan.
	switchRules = slices.Concat(rollbackRules,
		[]integrityRule{(*integrityCheck).checkTenantTables, (*integrityCheck).checkConstraintsAlike},
		[]integrityRule{(*integrityCheck).checkRestores})
	finishRules  = slices.Concat(rowRules, []integrityRule{(*integrityCheck).checkOrphans})
	cleanedRules = []integrityRule{(*integrityCheck).checkLeftOrphans}
	cancelRules  = []integrityRule{(*integrityCheck).checkReferrers, (*integrityCheck).checkOtherPipelines}
	adoptRules   = []integrityRule{(*integrityCheck).checkSchemasGone}
)

// run applies the rules to each shard that would lose keys.
func (c *integrityCheck) run(ctx context.Context, rules []integrityRule) error {
	return c.eachShard(ctx, func(ctx context.Context, shard *source.Shard) error {
		if len(c.destinations(shard)) == 0 {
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
	ctx context.Context, goal func(placement.Unit) string, rules []integrityRule,
) error {
	c.State.Leave = lists.AppendNew(slices.Clone(c.State.Leave), c.LastCommand.Leave...)
	check := &integrityCheck{topology: c.topology, placement: c.placement, goal: goal, leave: c.State.Leave}
	if err := check.run(ctx, rules); err != nil || len(check.problems) == 0 {
		return err
	}
	return check.problems[0]
}

// requireSwitchable runs the checks before a switch or a rollback. They hold for as long as the fingerprints do.
func (c *coordinator) requireSwitchable(ctx context.Context, goal func(placement.Unit) string) error {
	// This names a migration that is under way, which says more than that the copy is not verified.
	if err := c.requireCopyable(); err != nil {
		return err
	}
	if err := c.requireReady(); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{c.takeFingerprints, c.refreshTables, c.restartIfStale} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := cmp.Or(c.requireCopyable(), c.requireReady()); err != nil {
		return err
	}
	if c.LastCommand.Action == Rollback {
		return c.requireIntegrity(ctx, goal, rollbackRules)
	}
	return c.requireIntegrity(ctx, goal, switchRules)
}

// requireVerifiable fails unless the copy can be compared with its originals, and breaks no constraint.
func (c *coordinator) requireVerifiable(ctx context.Context) error {
	if err := c.requireCopyable(); err != nil {
		return err
	}
	return c.requireIntegrity(ctx, newShard, []integrityRule{(*integrityCheck).checkDeferrable})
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

// destinations names the shards that gain keys from this one.
func (c *integrityCheck) destinations(shard *source.Shard) []string {
	lost := lists.Filter(c.units, func(unit placement.Unit) bool { return c.loses(shard.Name, unit) })
	return lists.Union(lists.Map(lost, c.goal))
}

func (c *integrityCheck) eachDestination(shard *source.Shard, visit func(*source.Shard) error) error {
	for _, name := range c.destinations(shard) {
		if err := visit(c.shards[name]); err != nil {
			return blame.On("shard "+name, err)
		}
	}
	return nil
}

func isReadable(shape *source.Shape) bool { return shape.Owned && !shape.Filtered }

// checkSchemas refuses a shard that has a schema for each tenant.
func (c *integrityCheck) checkSchemas(_ context.Context, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].where(func(s *source.Shape) bool { return s.Kind == schema.PerSchema }) {
		c.add(shard, shape.Name, precondition.MoveRowsCopied.Failed(
			"it has one schema a tenant, which a move cannot carry",
			"restore the tenant's schema on the new shard, drop it on this one, "+
				"and record that with `shardstream reshard adopt`"))
	}
	return nil
}

// checkSchemasGone replaces checkSchemas for an adopted move. No fence covers a tenant's schema, so it must have been
// dropped from the old shard.
func (c *integrityCheck) checkSchemasGone(_ context.Context, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].all() {
		if tenant := shape.Tenant(); tenant != "" && c.destination(shard, tenant) != "" {
			c.add(shard, shape.Name, precondition.MoveRowsCopied.Failed(
				fmt.Sprintf("the schema %q is still here, and would go on being captured", tenant),
				"drop it once the new shard has it"))
		}
	}
	return nil
}

// checkUncopied finds rows of departing keys in the captured tables that the move cannot copy.
func (c *integrityCheck) checkUncopied(ctx context.Context, shard *source.Shard) error {
	for _, shape := range c.tables[shard.Name].where(isSharded) {
		fix := c.tables.whyNotCopyable(shape.Name)
		if fix == "" || shape.LeftOut && slices.Contains(c.leave, shape.Name) {
			continue
		}
		if shape.LeftOut {
			fix += "; or pass --leave " + shape.Name
		}
		if !hasKey(shape) || !isReadable(shape) {
			c.add(shard, shape.Name, precondition.MoveRowsCopied.Failed(
				"it may hold rows of the moving keys, which would stay behind", "%s", fix))
			continue
		}
		found, err := c.findDeparting(ctx, shard,
			rowQuery{leaves: shape.Leaves, rowKey: shape.PrimaryKey, key: keySQL("t", shape.ShardKey)})
		if err != nil {
			return err
		}
		if len(found) > 0 {
			cause := fmt.Sprintf("it holds rows of moving keys, such as %q, which would stay behind", *found[0].Key)
			c.add(shard, shape.Name, precondition.MoveRowsCopied.Failed(cause, "%s", fix), found...)
		}
	}
	return nil
}

// checkLargeObjects finds the departing rows that refer to a large object. Postgres does not stream those.
func (c *integrityCheck) checkLargeObjects(ctx context.Context, shard *source.Shard) error {
	if used, err := hasLargeObjects(ctx, shard); err != nil || !used {
		return err
	}
	for _, shape := range c.tables.copyableOn(shard.Name) {
		for _, column := range shape.Columns {
			if column.Type.Name != "oid" {
				continue
			}
			oids := "ARRAY[t." + pg.Ident(column.Name) + "::oid]"
			if column.Type.Array {
				oids = "t." + pg.Ident(column.Name) + "::oid[]"
			}
			found, err := c.findDeparting(ctx, shard, rowQuery{
				leaves: shape.Leaves, rowKey: shape.PrimaryKey, key: keySQL("t", shape.ShardKey),
				condition: "EXISTS (SELECT FROM pg_largeobject_metadata o WHERE o.oid = ANY (" + oids + "))",
			})
			if err != nil {
				return err
			}
			if len(found) > 0 {
				c.add(shard, shape.Name, precondition.MoveRowsCopied.Failed(
					fmt.Sprintf("its moving rows refer in column %q to large objects, which would stay behind",
						column.Name),
					"store their contents in a bytea column (lo_get), "+
						"or move the tenant with another tool and run `shardstream reshard adopt`"), found...)
			}
		}
	}
	return nil
}

func hasLargeObjects(ctx context.Context, shard *source.Shard) (bool, error) {
	return pg.Value[bool](ctx, shard, `SELECT EXISTS (SELECT FROM pg_largeobject_metadata)`)
}
