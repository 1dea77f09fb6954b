package reshard

import (
	"context"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// relation is one of the application's tables, whether or not it is captured.
type relation struct {
	OID          uint32
	Schema, Name string
	// Readable is set if the role sees all of its rows. Extension is set if an extension owns it.
	Readable, Extension bool
	PrimaryKey          []string
	// Columns has the name of each column's type, by the column's name.
	Columns map[string]string
	Leaves  []source.Leaf

	// shape is nil if the file does not capture it.
	shape *source.Shape
}

var relationsSQL = `
SELECT c.oid, listed.schema, listed.name,
       has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AND NOT row_security_active(c.oid),
       EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'),
       array(SELECT attname::text FROM pg_constraint, unnest(conkey) WITH ORDINALITY k(number, place), pg_attribute
             WHERE conrelid = c.oid AND contype = 'p' AND attrelid = c.oid AND attnum = number ORDER BY place),
       (SELECT json_object_agg(attname, atttypid::regtype) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
       ` + source.LeavesSQL("c.oid") + `
FROM (` + source.ApplicationTablesSQL + `) listed(schema, name)
JOIN pg_namespace n ON nspname = listed.schema::name
JOIN pg_class c ON relnamespace = n.oid AND relname = listed.name::name ORDER BY 2, 3`

// relationsOf lists a shard's tables. It reads them once for all rules.
func (c *integrityCheck) relationsOf(ctx context.Context, shard *source.Shard) ([]*relation, error) {
	if known, ok := c.relations[shard.Name]; ok {
		return known, nil
	}
	rows, err := pg.All[relation](ctx, shard, relationsSQL)
	if err != nil {
		return nil, err
	}
	shapes := lists.Group(c.tables[shard.Name].all(), func(shape *source.Shape) uint32 { return shape.OID })
	found := lists.Map(rows, func(r relation) *relation {
		if captured := shapes[r.OID]; captured != nil {
			r.shape = captured[0]
		}
		return &r
	})
	if c.relations == nil {
		c.relations = map[string][]*relation{}
	}
	c.relations[shard.Name] = found
	return found, nil
}

// label is the table's name as the file and --leave have it.
func (r *relation) label() string {
	if r.shape != nil {
		return r.shape.Name
	}
	return config.TableName(r.Schema, r.Name)
}

// isKeyed tells whether the table's rows go where their shard key goes. All other rows stay on their shard.
func (r *relation) isKeyed() bool { return r.shape != nil && hasKey(r.shape) && !r.shape.LeftOut }

// keySQL is the shard key of one of its rows as text, or NULL for a row that stays whatever the placement.
func (r *relation) keySQL(row string) string {
	if !r.isKeyed() {
		return "NULL::text"
	}
	return keySQL(row, r.shape.ShardKey)
}

// rowKey lists the columns that name a row. There may be none.
func (r *relation) rowKey() []string {
	if r.shape != nil && len(r.shape.PrimaryKey) > 0 {
		return r.shape.PrimaryKey
	}
	return r.PrimaryKey
}
