package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
)

// facts is what the catalogue says of a relation that a Shape needs but does not store.
type facts struct {
	// Keys are the indexes that could be the row key: unique, valid, not partial, and on plain NOT NULL columns.
	Keys []uniqueIndex `json:"keys"`
	// Leading lists the first column of each index.
	Leading []string `json:"leading"`
	// Ancestors has the schema and name of each table that it is a partition of.
	Ancestors [][2]string `json:"ancestors"`
	// Denials are what the role may not do with the table and its leaves.
	Denials denials `json:"denials"`
	// Narrowed lists the table and those of its leaves that the publication has with a row filter or a column list.
	Narrowed []member `json:"narrowed"`
	// Encoding is the setting server_encoding.
	Encoding string `json:"encoding"`
	// capturedAncestor is the one of Ancestors that the file captures too, if any.
	capturedAncestor string
	// identities has a plan for each leaf that is no foreign table. See Shape.chooseIdentities.
	identities []identityPlan
}

type uniqueIndex struct {
	// Name is quoted.
	Name       string   `json:"name"`
	Columns    []string `json:"columns"`
	Primary    bool     `json:"primary"`
	Deferrable bool     `json:"deferrable"`
	// OIDs are those of the index, of its file and of its constraint. REINDEX CONCURRENTLY keeps the constraint, and
	// widening a column keeps the file.
	OIDs []uint32 `json:"oids"`
}

// ApplicationSchemaSQL is true of each pg_namespace row that is not Postgres's or a pipeline's own.
const ApplicationSchemaSQL = `nspname !~ '^(pg_|shardstream_|information_schema$)'`

// ApplicationTablesSQL selects the schema and name of each table, as c, that is not Postgres's or a pipeline's own.
const ApplicationTablesSQL = `
SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND ` + ApplicationSchemaSQL

func uniqueSumSQL(table string) string {
	return `(SELECT coalesce(sum(indexrelid::bigint), 0) FROM pg_index WHERE indrelid = ` + table +
		` AND indisunique AND indisvalid)`
}

var factsSQL = `json_build_object(
	'denials', ` + denialsSQL("c.oid", "tree.leaves") + `,
	'narrowed', ` + narrowedSQL("$2", "c.oid || tree.leaves") + `,
	'keys', (
		SELECT json_agg(json_build_object(
			'name', (SELECT quote_ident(relname) FROM pg_class WHERE oid = indexrelid), 'columns', k.names,
			'primary', indisprimary, 'deferrable', NOT indimmediate,
			'oids', indexrelid::bigint || array(
				SELECT relfilenode::bigint FROM pg_class WHERE oid = indexrelid AND relfilenode <> 0) || array(
				SELECT oid::bigint FROM pg_constraint
				WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u'))))
		FROM pg_index, LATERAL (
			SELECT array_agg(attname ORDER BY n) AS names FROM unnest(indkey) WITH ORDINALITY u(number, n)
			JOIN pg_attribute a ON attrelid = c.oid AND attnum = number
			WHERE n <= indnkeyatts AND attnotnull AND NOT attnum = ANY (unproved.numbers)) k
		WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL
		  AND cardinality(k.names) = indnkeyatts),
	'leading', (
		SELECT json_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
		WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL),
	'ancestors', (
		SELECT json_agg(ARRAY[nspname, p.relname]) FROM pg_partition_ancestors(c.oid) up
		JOIN pg_class p ON p.oid = up.relid JOIN pg_namespace n ON n.oid = p.relnamespace
		WHERE c.relispartition AND p.oid <> c.oid),
	'encoding', current_setting('server_encoding'))`

// inspectSQL builds the JSON of a Shape, and of its facts, for each relation in $1.
//
// It works out 'born' (Leaf.CreatedInPlace) from pg_attribute. ATTACH PARTITION rewrites the row of each of the table's
// own columns, but not those of the system columns. So if a column's row was written by the same command as theirs, the
// table was created as a partition.
var inspectSQL = `
SELECT json_build_object(
	'oid', c.oid::bigint, 'kind', c.relkind, 'owned', pg_has_role(c.relowner, 'USAGE'),
	'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), 'relation', c.relname,
	'published', (
		SELECT r.oid::bigint FROM pg_publication_rel r
		WHERE prrelid = c.oid AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = $2)),
	'has_heirs', c.relkind = 'r' AND (SELECT true FROM pg_inherits WHERE inhparent = c.oid LIMIT 1),
	'numbered', c.relnatts, 'unique_sum', ` + uniqueSumSQL("c.oid") + `,
	'columns', (
		SELECT json_agg(json_build_object(
			'number', attnum, 'name', attname, 'type_oid', atttypid::bigint, 'modifier', atttypmod,
			'not_null', attnotnull AND NOT attnum = ANY (unproved.numbers),
			'cast', format_type(atttypid, -1), 'generated', attgenerated, 'identity', attidentity,
			'altered', a.xmin::text::bigint, 'collation', CASE WHEN attcollation NOT IN (0, 100) THEN (
				SELECT collname FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) END,
			'withheld', attgenerated = 'v' OR attgenerated = 's' AND current_setting('server_version_num')::int < $3,
			'filled', attname = ANY (filled.names)) ORDER BY attnum)
		FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	'leaves', (
		SELECT json_agg(json_build_object(
			'oid', l.oid::bigint, 'file', l.relfilenode::bigint,
			'name', (SELECT format('%I.%I', nspname, l.relname) FROM pg_namespace WHERE oid = l.relnamespace),
			'replica_identity', CASE l.relreplident WHEN 'f' THEN 'FULL' WHEN 'd' THEN 'DEFAULT' ELSE coalesce((
				SELECT 'USING INDEX ' || quote_ident(i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
				WHERE indrelid = l.oid AND indisreplident), 'NOTHING') END,
			'logged', l.relpersistence = 'p' AND l.relkind = 'r', 'owned', pg_has_role(l.relowner, 'USAGE'),
			'toast', l.reltoastrelid::bigint, 'repacked', EXISTS (
				SELECT FROM pg_depend d JOIN pg_attribute a ON attrelid = objid AND attnum = 1
				WHERE classid = 'pg_class'::regclass AND objid = l.reltoastrelid AND NOT d.xmin = a.xmin OFFSET 0),
			'attached', (SELECT sum(i.xmin::text::bigint) FROM pg_inherits i WHERE inhrelid = ANY (t.path)),
			'levels', ` + levelsSQL("t.path") + `,
			'born', NOT EXISTS (
				SELECT FROM unnest(t.path) level WHERE NOT EXISTS (
					SELECT FROM pg_attribute own JOIN pg_attribute sys USING (attrelid)
					WHERE attrelid = level AND own.attnum > 0 AND NOT own.attisdropped
					  AND sys.attnum = -1 AND own.xmin = sys.xmin AND own.cmin = sys.cmin
					OFFSET 0))
			) ORDER BY l.oid)
		FROM unnest(tree.leaves, tree.paths) u(oid, path),
		     LATERAL (SELECT * FROM pg_class WHERE oid = u.oid OFFSET 0) l,
		     LATERAL (SELECT u.path::oid[] AS path) t)),
	` + factsSQL + `
FROM unnest($1::oid[]) asked(oid) JOIN pg_class c USING (oid)
CROSS JOIN LATERAL (
	-- pg_partition_tree would lock every partition, and so wait behind DDL. Queries no longer see a partition once a
	-- concurrent detach has begun.
	WITH RECURSIVE node AS (
		SELECT c.oid, c.relkind, '{}'::oid[] AS path
		UNION ALL
		SELECT child.oid, child.relkind, path || child.oid FROM node, LATERAL (
			SELECT k.oid, k.relkind FROM pg_inherits JOIN pg_class k ON k.oid = inhrelid
			WHERE inhparent = node.oid AND NOT inhdetachpending OFFSET 0) child
		WHERE node.relkind = 'p')
	SELECT array_agg(oid) AS leaves, array_agg(path::text) AS paths FROM node WHERE relkind <> 'p') tree
CROSS JOIN LATERAL (
	SELECT array(SELECT DISTINCT attname FROM pg_attribute
	             WHERE attrelid = ANY (tree.leaves) AND atthasmissing) AS names OFFSET 0) filled
CROSS JOIN LATERAL (
	-- From Postgres 18, a NOT NULL constraint can be NOT VALID.
	SELECT array(SELECT conkey[1] FROM pg_constraint
	             WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated) AS numbers OFFSET 0) unproved`

// inspect reads the relations with these OIDs, and omits any that no longer exists. It fills in only what the catalogue
// says. Survey.interpret adds what follows from the file.
func (s *Shard) inspect(ctx context.Context, oids []uint32) (map[uint32]*Shape, error) {
	found, err := pg.All[struct {
		Shape *Shape
		Facts facts
	}](ctx, s.pool, inspectSQL, oids, s.Schema.Name, generatedColumnsSince)
	if err != nil {
		return nil, fmt.Errorf("read the catalogue: %w", explainName(err))
	}
	var typeOIDs []uint32
	for _, row := range found {
		for _, c := range row.Shape.Columns {
			typeOIDs = append(typeOIDs, c.TypeOID)
		}
	}
	types, err := s.ReadTypes(ctx, typeOIDs)
	if err != nil {
		return nil, err
	}
	shapes := make(map[uint32]*Shape, len(found))
	for _, row := range found {
		for i := range row.Shape.Columns {
			types.describe(&row.Shape.Columns[i])
		}
		row.Shape.shard, row.Shape.facts = s.Name, row.Facts
		row.Shape.Filtered = slices.ContainsFunc(row.Facts.Denials, func(d denial) bool { return d.Secured })
		if len(row.Facts.Narrowed) > 0 {
			row.Shape.Published = 0
		}
		shapes[row.Shape.OID] = row.Shape
	}
	if err := s.attachIdentities(ctx, shapes); err != nil {
		return nil, err
	}
	return shapes, s.completeTypes(ctx, shapes, typeOIDs)
}
