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

// uniqueConstraint is a unique index or an exclusion constraint of a table that a move copies.
type uniqueConstraint struct {
	Name, Table string
	// Partition is set if it is on one partition only. On is that or the table, as SQL.
	Partition bool
	On        string
	// Two rows conflict if both satisfy Predicate, and each of the Operators holds between their Parts.
	Parts, Operators                  []string
	Predicate                         string
	Exclusion, NullsEqual, Deferrable bool
	// Equal lists the plain columns in which conflicting rows are equal. Columns lists all that it reads.
	Equal, Columns []string
}

// Postgres 14 has no indnullsnotdistinct, so the query reads that from the row as JSON.
var uniqueConstraintsSQL = `
SELECT x.relname::text, t.name, indrelid <> t.oid, indrelid::regclass::text,
       array(SELECT pg_get_indexdef(indexrelid, n, true) FROM generate_series(1, indnkeyatts) n),
       ` + source.OperatorsSQL("operators.oids") + `, coalesce(pg_get_expr(indpred, indrelid), 'true'),
       indisexclusion, coalesce((to_jsonb(i) ->> 'indnullsnotdistinct')::bool, false), NOT indimmediate,
       array(SELECT attname::text FROM generate_series(1, indnkeyatts) n
             JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n - 1]
             JOIN pg_operator o ON o.oid = operators.oids[n] WHERE oprname = '=' ORDER BY n),
       array(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND (
             attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) OR attnum <> ALL (indkey::int2[]) AND attnum IN (
                 SELECT refobjsubid FROM pg_depend
                 WHERE classid = x.tableoid AND objid = indexrelid AND refobjid = indrelid)) ORDER BY attnum)
FROM unnest($1::text[], $2::oid[]) t(name, oid)
JOIN pg_index i ON coalesce(pg_partition_root(indrelid), indrelid) = t.oid
JOIN pg_class x ON x.oid = indexrelid, LATERAL (
	SELECT coalesce((SELECT conexclop FROM pg_constraint WHERE conindid = indexrelid AND contype IN ('x', 'p', 'u')),
		array(SELECT amopopr FROM generate_series(1, indnkeyatts) n JOIN pg_opclass c ON c.oid = indclass[n - 1]
		      JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype)
		      WHERE amopstrategy = 3 ORDER BY n)) AS oids) operators
WHERE (indisunique OR indisexclusion) AND indisvalid AND NOT x.relispartition ORDER BY 2, 1`

func (c *topology) uniqueConstraints(ctx context.Context, shard *source.Shard) ([]uniqueConstraint, error) {
	shapes := c.tables.copyableOn(shard.Name)
	return pg.All[uniqueConstraint](ctx, shard, uniqueConstraintsSQL, namesOf(shapes), oidsOf(shapes))
}

// acrossTenants lists the constraints on which two tenants' rows can conflict.
func (c *topology) acrossTenants(ctx context.Context, shard *source.Shard) ([]uniqueConstraint, error) {
	all, err := c.uniqueConstraints(ctx, shard)
	return slices.DeleteFunc(all, func(u uniqueConstraint) bool {
		return slices.Contains(u.Equal, c.tables[shard.Name].shape(u.Table).ShardKey)
	}), err
}

// checkDeferrable finds the departing rows that conflict with another tenant's on their destination. A deferrable
// constraint is enforced by a trigger, which a replica's writes do not fire. Any other stops the replica itself.
func (c *integrityCheck) checkDeferrable(ctx context.Context, shard *source.Shard) error {
	return c.eachDestination(shard, func(peer *source.Shard) error {
		constraints, err := c.acrossTenants(ctx, peer)
		for _, u := range lists.Filter(constraints, func(u uniqueConstraint) bool { return u.Deferrable }) {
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
	ctx context.Context, shard, peer *source.Shard, u uniqueConstraint,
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
	sql := u.conflictsSQL(theirs)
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
func (u uniqueConstraint) conflictsSQL(shape *source.Shape) string {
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
	unique, err := c.uniqueConstraints(ctx, shard)
	for _, u := range lists.Filter(unique, func(u uniqueConstraint) bool { return !u.Partition }) {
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
