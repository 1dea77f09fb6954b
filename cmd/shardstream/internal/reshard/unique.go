package reshard

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// acrossTenants lists the constraints on which two tenants' rows can conflict.
func (c *topology) acrossTenants(ctx context.Context, shard *source.Shard) ([]source.UniqueConstraint, error) {
	all, err := shard.UniqueConstraints(ctx, c.tables.copyableOn(shard.Name))
	return slices.DeleteFunc(all, func(u source.UniqueConstraint) bool {
		return slices.Contains(u.Equal, c.tables[shard.Name].shape(u.Table).ShardKey)
	}), err
}

// checkDeferrable finds the departing rows that conflict with another tenant's on their destination. A deferrable
// constraint is enforced by a trigger, which a replica's writes do not fire. Any other stops the replica itself.
func (c *integrityCheck) checkDeferrable(ctx context.Context, shard *source.Shard) error {
	return c.eachDestination(shard, func(peer *source.Shard) error {
		constraints, err := c.acrossTenants(ctx, peer)
		for _, u := range lists.Filter(constraints, func(u source.UniqueConstraint) bool { return u.Deferrable }) {
			found, err := c.findConflicts(ctx, shard, peer, u)
			if err != nil {
				return err
			}
			if len(found) > 0 {
				c.add(shard, u.Table, precondition.MoveDeferrable.Failed(
					fmt.Sprintf("a moving row conflicts on %s with one that shard %s already has", u.Name, peer.Name),
					"change one of the two, or make the shard key part of the constraint"), found...)
			}
		}
		return err
	})
}

// findConflicts reads the constraint's columns of the rows that go from the shard to the peer, and looks them up there.
func (c *integrityCheck) findConflicts(
	ctx context.Context, shard, peer *source.Shard, u source.UniqueConstraint,
) (found []rowGroup, err error) {
	ours, theirs := c.tables[shard.Name].shape(u.Table), c.tables[peer.Name].shape(u.Table)
	query := rowQuery{leaves: ours.Leaves, rowKey: ours.PrimaryKey, key: keySQL("t", ours.ShardKey)}
	if u.Partition {
		err := shard.QueryRow(ctx, `SELECT `+source.LeavesSQL("to_regclass($1)::oid"), u.On).Scan(&query.leaves)
		if err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(u.Columns, func(name string) bool { return ours.Column(name) == nil }) {
		return nil, nil // the tables differ, which is a problem of its own
	}
	query.value = pg.TextsOf("t", u.Columns)
	sql := conflictsSQL(u, theirs)
	err = c.eachRangeOf(ctx, shard, query, func(groups []rowGroup) (bool, error) {
		groups = lists.Filter(groups, func(g rowGroup) bool { return c.destinationOf(shard, g.Key) == peer.Name })
		places, err := pg.Column[int](ctx, peer, sql,
			lists.Map(groups, func(g rowGroup) string { return *g.Key }),
			lists.Map(groups, func(g rowGroup) string { return *g.Value }))
		found = append(found, lists.Map(places, func(place int) rowGroup { return groups[place-1] })...)
		return len(found) >= maxNamedRows, pg.WithoutValues(err)
	})
	return found, err
}

// conflictsSQL takes the shard keys of some rows, and for each an array of the constraint's Columns as text. It returns
// the places, from 1, of those that conflict with a row of another key.
//
// The catalogue gives the parts and the predicate with unqualified columns. So each is written in a subquery whose only
// table has those columns.
func conflictsSQL(u source.UniqueConstraint, shape *source.Shape) string {
	var columns, parts, conditions []string
	for i, name := range u.Columns {
		columns = append(columns,
			fmt.Sprintf("(given.value::text[])[%d]::%s AS %s", i+1, shape.Column(name).Cast, pg.Ident(name)))
	}
	for i, part := range u.Parts {
		parts = append(parts, fmt.Sprintf("%s AS part%d", part, i))
		condition := fmt.Sprintf("(%s) %s arriving.part%d", part, u.Operators[i], i)
		if u.NullsEqual {
			condition = fmt.Sprintf("(%s OR (%s) IS NULL AND arriving.part%d IS NULL)", condition, part, i)
		}
		conditions = append(conditions, condition)
	}
	return fmt.Sprintf(`
		SELECT given.place::int FROM unnest($1::text[], $2::text[]) WITH ORDINALITY given(key, value, place),
		LATERAL (SELECT %s FROM (SELECT %s) typed WHERE %s) arriving
		WHERE EXISTS (SELECT FROM %s resident WHERE %[3]s AND %[5]s AND %s IS DISTINCT FROM given.key) ORDER BY 1`,
		strings.Join(parts, ", "), strings.Join(columns, ", "), u.Predicate, u.On, strings.Join(conditions, " AND "),
		keySQL("resident", shape.ShardKey))
}

// respelled matches what can differ between the text of an expression and that of its restored dump.
var respelled = regexp.MustCompile(`::(character varying|text|bpchar)(\[\])?|[()\s]`)

// constraint is one that both shards of a move must have, under whatever name.
type constraint struct {
	Name, Table, Definition string
	Foreign                 bool
}

func (k constraint) equals(other constraint) bool {
	spelling := func(k constraint) string {
		return respelled.ReplaceAllString(strings.TrimSuffix(k.Definition, " NOT VALID"), "")
	}
	return k.Table == other.Table && spelling(k) == spelling(other)
}

// constraints lists those that are on whole tables. Shards may have different partitions.
func (c *topology) constraints(ctx context.Context, shard *source.Shard) ([]constraint, error) {
	shapes := c.tables.copyableOn(shard.Name)
	found, err := pg.All[constraint](ctx, shard, `
		SELECT conname::text, t.name, pg_get_constraintdef(k.oid), true
		FROM unnest($1::text[], $2::oid[]) t(name, oid) JOIN pg_constraint k ON conrelid = t.oid
		WHERE contype = 'f' AND conparentid = 0 ORDER BY 2, 1`, namesOf(shapes), oidsOf(shapes))
	if err != nil {
		return nil, err
	}
	unique, err := shard.UniqueConstraints(ctx, c.tables.copyableOn(shard.Name))
	for _, u := range lists.Filter(unique, func(u source.UniqueConstraint) bool { return !u.Partition }) {
		definition := fmt.Sprint(u.Parts, u.Operators, u.Predicate, u.NullsEqual)
		found = append(found, constraint{Name: u.Name, Table: u.Table, Definition: definition})
	}
	return found, err
}

// checkConstraintsAlike finds the constraints that the departing rows would no longer be under. It also finds the
// foreign keys that only the destination has, which nothing would check them against.
func (c *integrityCheck) checkConstraintsAlike(ctx context.Context, shard *source.Shard) error {
	ours, err := c.constraints(ctx, shard)
	if err != nil {
		return err
	}
	compare := func(a, b *source.Shard, ofA, ofB []constraint) {
		for _, k := range ofA {
			if !slices.ContainsFunc(ofB, k.equals) {
				c.add(a, k.Table, precondition.MoveTablesAlike.Failed(
					fmt.Sprintf("shard %s has no constraint like %s", b.Name, k.Name), "add it there, or drop it here"))
			}
		}
	}
	return c.eachDestination(shard, func(peer *source.Shard) error {
		theirs, err := c.constraints(ctx, peer)
		compare(shard, peer, ours, theirs)
		compare(peer, shard, lists.Filter(theirs, func(k constraint) bool { return k.Foreign }), ours)
		return err
	})
}
