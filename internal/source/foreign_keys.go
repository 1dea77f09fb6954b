package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
)

// ForeignKey is a constraint as it was declared, and not one of the copies that Postgres makes for partitions.
type ForeignKey struct {
	Name string
	// Child and Parent are the two tables, or the roots of their partition trees.
	Child, Parent uint32
	// ChildSQL and ParentSQL name the rows that the constraint joins, as items of FROM. Leaves hold the child's.
	ChildSQL, ParentSQL string
	Leaves              []Leaf
	// Columns are the child's, and Referenced the parent's. Operators compare the parent's value with the child's.
	Columns, Referenced, Operators []string
	// OnDelete and OnUpdate are as in pg_constraint: a (no action), r (restrict), c (cascade), n (set null) or d (set
	// default). SetOnDelete lists the columns that n and d set on a delete.
	OnDelete, OnUpdate string
	SetOnDelete        []string
	Validated          bool
}

// LeavesSQL is a subquery for the JSON of the leaves at or under a table, with only their OID and Name.
func LeavesSQL(table string) string {
	return `(SELECT json_agg(json_build_object('oid', l.oid::bigint, 'name', l.oid::regclass) ORDER BY l.oid)
		FROM (SELECT relid::oid FROM pg_partition_tree(` + table + `) UNION SELECT ` + table + `) tree
		JOIN pg_class l ON l.oid = relid WHERE l.relkind = 'r')`
}

// ColumnNamesSQL is a subquery for the names of a table's columns with these numbers, in that order.
func ColumnNamesSQL(table, numbers string) string {
	return `array(SELECT attname::text FROM unnest(` + numbers + `) WITH ORDINALITY listed(number, place)
		JOIN pg_attribute ON attrelid = ` + table + ` AND attnum = number ORDER BY place)`
}

// OperatorsSQL is a subquery for the operators with these OIDs, as they are written in an expression.
func OperatorsSQL(oids string) string {
	return `array(SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
		FROM unnest(` + oids + `) WITH ORDINALITY listed(operator, place) JOIN pg_operator o ON o.oid = operator
		ORDER BY place)`
}

// Postgres 14 has no confdelsetcols, so the query reads that from the row as JSON.
var foreignKeysSQL = `
SELECT conname::text, coalesce(pg_partition_root(conrelid), conrelid)::oid,
       coalesce(pg_partition_root(confrelid), confrelid)::oid,
       concat(CASE child.relkind WHEN 'r' THEN 'ONLY ' END, conrelid::regclass),
       concat(CASE parent.relkind WHEN 'r' THEN 'ONLY ' END, confrelid::regclass), ` + LeavesSQL("conrelid") + `,
       ` + ColumnNamesSQL("conrelid", "conkey") + `, ` + ColumnNamesSQL("confrelid", "confkey") + `,
       ` + OperatorsSQL("conpfeqop") + `, confdeltype::text, confupdtype::text,
       ` + ColumnNamesSQL("conrelid",
	`coalesce(translate(to_jsonb(k) ->> 'confdelsetcols', '[]', '{}')::int2[], conkey)`) + `, convalidated
FROM pg_constraint k JOIN pg_class child ON child.oid = conrelid JOIN pg_class parent ON parent.oid = confrelid
WHERE contype = 'f' AND conparentid = 0 AND child.relpersistence <> 't'
  AND ($1::oid[] IS NULL OR coalesce(pg_partition_root(confrelid), confrelid)::oid = ANY ($1))
ORDER BY 1, 2`

// ReadForeignKeys lists the foreign keys that refer to these tables, or with none given, to any.
func ReadForeignKeys(ctx context.Context, db pg.Querier, parents ...uint32) ([]ForeignKey, error) {
	return pg.All[ForeignKey](ctx, db, foreignKeysSQL, parents)
}

// MatchSQL is the condition that the row named child refers to the one named parent.
func (k ForeignKey) MatchSQL(child, parent string) string {
	conditions := make([]string, len(k.Columns))
	for i, column := range k.Columns {
		conditions[i] = fmt.Sprintf("%s.%s %s %s.%s",
			parent, pg.Ident(k.Referenced[i]), k.Operators[i], child, pg.Ident(column))
	}
	return strings.Join(conditions, " AND ")
}
