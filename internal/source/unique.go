package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// UniqueConstraint is a unique index or an exclusion constraint.
type UniqueConstraint struct {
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
       ` + OperatorsSQL("operators.oids") + `, coalesce(pg_get_expr(indpred, indrelid), 'true'),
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

// UniqueConstraints lists those of some relations and their partitions.
func (s *Shard) UniqueConstraints(ctx context.Context, shapes []*Shape) ([]UniqueConstraint, error) {
	return pg.All[UniqueConstraint](ctx, s.pool, uniqueConstraintsSQL,
		lists.Map(shapes, func(shape *Shape) string { return shape.Name }),
		lists.Map(shapes, func(shape *Shape) uint32 { return shape.OID }))
}
