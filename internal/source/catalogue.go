package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Shape is a table as the catalogue has it. Capture stores it, to tell later what has changed.
type Shape struct {
	// OID is 0 if there is no such table.
	OID  uint32 `json:"oid"`
	Kind string `json:"kind"`
	// Owned is whether this role may alter the table, and Filtered whether row-level security hides rows from it.
	Owned    bool `json:"owned"`
	Filtered bool `json:"filtered"`
	// Published is the OID of the table's entry in the publication, which changes if it leaves and comes back.
	Published  uint32   `json:"published"`
	HasHeirs   bool     `json:"has_heirs"`
	PrimaryKey []string `json:"primary_key"`
	Deferrable bool     `json:"deferrable"`
	ShardKey   string   `json:"shard_key"`
	Columns    []Column `json:"columns"`
	// Numbered counts the columns that the table has ever had.
	Numbered int `json:"numbered"`
	// Aliases maps the later names of excluded columns to their entries in the configuration.
	Aliases map[string]string `json:"aliases,omitempty"`
	// Leaves hold the rows: the table itself, or its partitions.
	Leaves []Leaf `json:"leaves"`
}

// Column is a row of pg_attribute.
type Column struct {
	Number   int16       `json:"number"`
	Name     string      `json:"name"`
	TypeOID  uint32      `json:"type_oid"`
	Modifier int32       `json:"modifier"`
	Type     schema.Type `json:"type"`
	// Cast is the type in SQL, and Equals its equality operator, whatever the search path.
	Cast   string `json:"cast"`
	Equals string `json:"equals"`
	// Labels are the values of an enum, each behind its OID and the transaction that named it.
	Labels    []string `json:"labels,omitempty"`
	NotNull   bool     `json:"not_null"`
	Generated string   `json:"generated,omitempty"`
	Identity  string   `json:"identity,omitempty"`
	// Filled is set while old rows take the column's value from the catalogue.
	Filled bool `json:"filled,omitempty"`
	// Altered is the transaction that last changed the column's definition.
	Altered uint32 `json:"altered"`
	// Excluded is by the configuration; Withheld is because Postgres does not stream it.
	Excluded bool `json:"excluded,omitempty"`
	Withheld bool `json:"withheld,omitempty"`
}

// Leaf is a table or partition that holds rows.
type Leaf struct {
	OID uint32 `json:"oid"`
	// Name is qualified and quoted.
	Name   string `json:"name"`
	File   uint32 `json:"file"`
	Full   bool   `json:"full"`
	Logged bool   `json:"logged"`
	Owned  bool   `json:"owned"`
	// Attached changes when it, or a level above it, is attached anew.
	Attached uint64 `json:"attached"`
	// Born is set if it was created as a partition, so that every row it ever had went through the publication.
	Born bool `json:"born"`
}

// ApplicationTablesSQL selects the schema and name of each table, as c, that is not Postgres's or a pipeline's own.
const ApplicationTablesSQL = `
	SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|shardstream_|information_schema$)'`

// ATTACH PARTITION rewrites each pg_attribute row of the table, so a column that still dates from the
// same command as the system columns shows a table created in place.
const inspectSQL = `
SELECT json_build_object(
	'oid', c.oid::bigint, 'kind', c.relkind, 'owned', pg_has_role(c.relowner, 'USAGE'),
	'filtered', c.relkind = 'r' AND row_security_active(c.oid),
	'published', (SELECT r.oid::bigint FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = $3 AND r.prrelid = c.oid),
	'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
	'deferrable', k.condeferrable, 'numbered', c.relnatts,
	'primary_key', (SELECT json_agg(attname ORDER BY array_position(k.conkey, attnum)) FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (k.conkey)),
	'columns', (
		SELECT json_agg(json_build_object(
			'number', attnum, 'name', attname, 'type_oid', atttypid::bigint, 'modifier', atttypmod, 'not_null', attnotnull,
			'cast', format_type(atttypid, -1), 'generated', attgenerated, 'identity', attidentity, 'altered', a.xmin::text::bigint,
			'withheld', attgenerated = 'v' OR attgenerated = 's' AND current_setting('server_version_num')::int < $4,
			'filled', attname = ANY (filled.names)) ORDER BY attnum)
		FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	'leaves', (
		SELECT json_agg(json_build_object(
			'oid', l.oid::bigint, 'name', format('%s.%I', l.relnamespace::regnamespace, l.relname), 'file', l.relfilenode::bigint,
			'full', l.relreplident = 'f', 'logged', l.relpersistence = 'p' AND l.relkind = 'r', 'owned', pg_has_role(l.relowner, 'USAGE'),
			'attached', (SELECT sum(i.xmin::text::bigint) FROM pg_inherits i WHERE inhrelid = ANY (t.path)),
			'born', NOT EXISTS (
				SELECT FROM unnest(t.path) level WHERE NOT EXISTS (
					SELECT FROM pg_attribute own JOIN pg_attribute sys USING (attrelid)
					WHERE attrelid = level AND own.attnum > 0 AND NOT own.attisdropped AND sys.attnum = -1 AND own.xmin = sys.xmin AND own.cmin = sys.cmin))
			) ORDER BY l.oid)
		FROM unnest(tree.leaves, tree.paths) u(oid, path) JOIN pg_class l USING (oid), LATERAL (SELECT u.path::oid[] AS path) t))
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY asked(schema, relation, n)
LEFT JOIN pg_class c ON c.relname = asked.relation::name AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = asked.schema::name)
LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
CROSS JOIN LATERAL (
	-- pg_partition_tree would lock every partition, and so wait behind DDL.
	WITH RECURSIVE node AS (
		SELECT c.oid, c.relkind, '{}'::oid[] AS path
		UNION ALL
		SELECT child.oid, child.relkind, path || child.oid FROM node JOIN pg_inherits ON inhparent = node.oid JOIN pg_class child ON child.oid = inhrelid
		WHERE node.relkind = 'p')
	SELECT array_agg(oid) AS leaves, array_agg(path::text) AS paths FROM node WHERE relkind <> 'p') tree
CROSS JOIN LATERAL (SELECT array(SELECT DISTINCT attname FROM pg_attribute WHERE attrelid = ANY (tree.leaves) AND atthasmissing) AS names) filled
ORDER BY asked.n`

// Inspect reads the shapes of tables, by their names in tables.
func (s *Shard) Inspect(ctx context.Context, db pg.Querier, tables map[string]config.Table, names ...string) (map[string]*Shape, error) {
	schemas, relations := make([]string, len(names)), make([]string, len(names))
	for i, name := range names {
		schemas[i], relations[i] = tables[name].Schema, tables[name].Relation
	}
	found, err := pg.Column[*Shape](ctx, db, inspectSQL, schemas, relations, s.Schema.Name, GeneratedColumnsSince)
	if err != nil {
		return nil, fmt.Errorf("read the catalogue: %w", err)
	}
	var oids []uint32
	for _, shape := range found {
		for _, c := range shape.Columns {
			oids = append(oids, c.TypeOID)
		}
	}
	types, err := ReadTypes(ctx, db, oids)
	if err != nil {
		return nil, err
	}
	shapes := make(map[string]*Shape, len(names))
	for i, shape := range found {
		table := tables[names[i]]
		shape.ShardKey = table.ShardKey
		for i := range shape.Columns {
			c := &shape.Columns[i]
			c.Type, c.Labels = types.Resolve(c.TypeOID, c.Modifier)
			c.Equals = types.equals(c.TypeOID)
			c.Excluded = slices.Contains(table.Exclude, c.Name)
		}
		shapes[names[i]] = shape
	}
	return shapes, nil
}

// Column finds a column by name, or gives nil.
func (s *Shape) Column(name string) *Column {
	if i := slices.IndexFunc(s.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return &s.Columns[i]
	}
	return nil
}

// Captured tells whether the column's values go to Kafka.
func (c *Column) Captured() bool { return c != nil && !c.Excluded && !c.Withheld }

// Table is the shape as records have it.
func (s *Shape) Table(name string) (*schema.Table, error) {
	var columns []schema.Column
	for _, c := range s.Columns {
		if c.Captured() {
			columns = append(columns, schema.Column{Name: c.Name, Type: c.Type})
		}
	}
	return schema.NewTable(name, columns, s.PrimaryKey, s.ShardKey)
}

// Digest changes whenever Inspect's answer for these tables could. It is cheap enough to ask every second.
func (s *Shard) Digest(ctx context.Context, shapes map[string]*Shape) (digest string, err error) {
	var roots, all, types []uint32
	for _, shape := range shapes {
		roots, all = append(roots, shape.OID), append(all, shape.OID)
		for _, leaf := range shape.Leaves {
			all = append(all, leaf.OID)
		}
		for _, c := range shape.Columns {
			types = append(types, c.TypeOID)
		}
	}
	err = s.DB.QueryRow(ctx, `
		SELECT concat(count(*), ' ', sum(hashint8(xmin::text::bigint))) FROM (
			SELECT xmin FROM pg_class WHERE oid = ANY ($2)
			UNION ALL SELECT xmin FROM pg_namespace WHERE oid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY ($2))
			UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0
			UNION ALL SELECT xmin FROM pg_type WHERE oid = ANY ($3)
			UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY ($1)
			UNION ALL SELECT xmin FROM pg_inherits
			UNION ALL SELECT xmin FROM pg_publication_rel
			UNION ALL SELECT xmin FROM pg_enum) entries`, roots, all, types).Scan(&digest)
	return digest, err
}

// CapturedNames lists the columns whose values go to Kafka, in the order of Table.
func (s *Shape) CapturedNames() (names []string) {
	for _, c := range s.Columns {
		if c.Captured() {
			names = append(names, c.Name)
		}
	}
	return names
}
