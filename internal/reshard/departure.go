package reshard

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

// A departure is a move's keys going one way. It finds the rows that would be left behind, or parted from a row
// that they refer to. It goes by the placement and not by the fence, so it works before the move has begun.
type departure struct {
	*course
	placement *control.Placement
	// goal gives the shard on which a unit is to end up.
	goal func(placement.Unit) string
	// leave names the tables whose rows are meant to stay behind. It counts only for those that are not captured.
	leave []string

	problems []source.Problem
}

func newShard(unit placement.Unit) string { return unit.To }
func oldShard(unit placement.Unit) string { return unit.From }

// A departureCheck adds the problems that it finds on one shard.
type departureCheck func(*departure, context.Context, *source.Shard) error

func (d *departure) run(ctx context.Context, checks ...departureCheck) error {
	return d.eachShard(func(shard *source.Shard) error {
		if !slices.ContainsFunc(d.units, func(u placement.Unit) bool { return d.loses(shard.Name, u) }) {
			return nil
		}
		for _, check := range checks {
			if err := check(d, ctx, shard); err != nil {
				return err
			}
		}
		return nil
	})
}

// requireClear gives the first problem of a departure, if it has any.
func (c *coordinator) requireClear(
	ctx context.Context, goal func(placement.Unit) string, checks ...departureCheck,
) error {
	d := &departure{course: c.course, placement: c.placement, goal: goal, leave: c.Progress.Leave}
	if err := d.run(ctx, checks...); err != nil || len(d.problems) == 0 {
		return err
	}
	return d.problems[0]
}

func (d *departure) add(shard *source.Shard, shape *source.Shape, cause, fix string) {
	if shape.LeftOut {
		fix += "; or start the move with --leave " + shape.Name
	}
	problem := source.Problem{Cause: fmt.Sprintf("shard %s, table %s: %s", shard.Name, shape.Name, cause), Fix: fix}
	if !slices.Contains(d.problems, problem) {
		d.problems = append(d.problems, problem)
	}
}

func (d *departure) loses(shard string, unit placement.Unit) bool {
	return joins(unit, shard) && d.goal(unit) != shard
}

// taker names the shard that a key goes to from this one, or is empty if it stays.
func (d *departure) taker(shard *source.Shard, key string) string {
	if unit, moving := d.placement.Unit(key); moving && d.loses(shard.Name, unit) {
		return d.goal(unit)
	}
	return ""
}

func (d *departure) isLeft(shape *source.Shape) bool {
	return shape.LeftOut && slices.Contains(d.leave, shape.Name)
}

func isReadable(shape *source.Shape) bool { return shape.Owned && !shape.Filtered }

// checkSchemas refuses a shard whose tenants have schemas.
func (d *departure) checkSchemas(_ context.Context, shard *source.Shard) error {
	for _, shape := range d.tables[shard.Name].where(func(s *source.Shape) bool { return s.Kind == schema.PerSchema }) {
		d.add(shard, shape, "it has one schema a tenant, which a move cannot carry",
			"restore the tenant's schema on the new shard, drop it on this one, "+
				"and record that with `shardstream reshard adopt`")
	}
	return nil
}

// checkSchemasGone is checkSchemas for an adoption. No fence covers a schema, so the old one must not outlast it.
func (d *departure) checkSchemasGone(_ context.Context, shard *source.Shard) error {
	for _, shape := range d.tables[shard.Name].all() {
		if tenant := shape.Tenant(); tenant != "" && d.taker(shard, tenant) != "" {
			d.add(shard, shape, fmt.Sprintf("the schema %q is still here, and would go on being captured", tenant),
				"drop it once the new shard has it")
		}
	}
	return nil
}

// checkUncarried finds the departing rows of the tables that are not copied.
func (d *departure) checkUncarried(ctx context.Context, shard *source.Shard) error {
	for _, shape := range d.tables[shard.Name].where(isSharded) {
		why := d.tables.whyNotCarried(shape.Name)
		if why == "" || d.isLeft(shape) {
			continue
		}
		if !hasKey(shape) || !isReadable(shape) {
			d.add(shard, shape, "it may hold rows of the moving keys, which would stay behind", why)
			continue
		}
		key, found, err := d.findKey(ctx, shard, shape.Leaves, keySQL("t", shape), "", "true")
		if err != nil {
			return err
		}
		if found {
			cause := fmt.Sprintf("it holds rows of moving keys, such as %q, which would stay behind", key)
			d.add(shard, shape, cause, why)
		}
	}
	return nil
}

// keySQL is a row's shard key as text, or NULL.
func keySQL(row string, shape *source.Shape) string {
	return fmt.Sprintf(`CASE WHEN %s.%s IS NOT NULL THEN format('%%s', %[1]s.%[2]s) END COLLATE "C"`,
		row, pg.Ident(shape.ShardKey))
}

// findKey looks for a departing key, as the value of an expression over the leaves' rows t and what is joined to them.
func (d *departure) findKey(
	ctx context.Context, shard *source.Shard, leaves []source.Leaf, key, join, condition string,
) (example string, found bool, err error) {
	err = d.eachDeparting(ctx, shard, leaves, key, "''", join, condition, func(key, _ string) bool {
		example, found = key, true
		return false
	})
	return example, found, err
}

// eachDeparting visits the departing keys, each with a second expression's value, for as long as visit is true.
// It reads in ranges, so as to hold no long transaction, and may visit a pair once in each.
func (d *departure) eachDeparting(
	ctx context.Context, shard *source.Shard, leaves []source.Leaf, key, value, join, condition string,
	visit func(key, value string) bool,
) error {
	for _, leaf := range leaves {
		ranges, err := pageRanges(ctx, shard, leaf)
		if err != nil {
			return err
		}
		sql := fmt.Sprintf(`SELECT DISTINCT %s, %s FROM ONLY %s t %s
			WHERE t.ctid >= $1::tid AND t.ctid < $2::tid AND %s
			AND coalesce(%[1]s = ANY ($3), $3 IS NULL AND %[1]s IS NOT NULL)`,
			key, value, leaf.Name, join, condition)
		for _, bounds := range ranges {
			rows, err := pg.All[struct{ Key, Value string }](ctx, shard, sql, append(bounds, d.keys)...)
			if err != nil {
				return pg.WithoutValues(err)
			}
			for _, row := range rows {
				if d.taker(shard, row.Key) != "" && !visit(row.Key, row.Value) {
					return nil
				}
			}
		}
	}
	return nil
}
