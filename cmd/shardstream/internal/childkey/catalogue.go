package childkey

import (
	"context"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// fillTrigger fills a child's shard key. Triggers fire in the order of their names, so this one follows the
// application's, which may set the foreign key, and precedes the fence's.
const fillTrigger = "zz_fill_shard_key"

// table is one of the application's, on one shard.
type table struct {
	OID              uint32
	Schema, Relation string
	// SQL is its name, qualified, and quoted if it needs to be.
	SQL        string
	Columns    []column
	PrimaryKey []string
	// Filled is set if it has the fillTrigger, and Reacts if a trigger or rule of the application's sees its updates.
	Filled, Reacts bool

	// key is its shard key, once that is known.
	key   *column `db:"-"`
	links []*link `db:"-"`
}

type column struct {
	Name, SQL string
	// Type is that of a column that can hold its values. Adding one of a domain would rewrite the table.
	Type    string
	NotNull bool
	// Indexed is set if a valid index starts with it.
	Indexed bool
}

// link is a foreign key.
type link struct {
	Name          string
	Child, Parent uint32
	// ParentSQL is the table or partition that it refers to.
	ParentSQL  string
	Own, Other []string
	// Equals has the operator for each pair of columns.
	Equals []string
	// Enforced is set if it holds for every row of the child, at the end of every statement.
	Enforced, Deferrable bool

	child, parent *table `db:"-"`
}

func (t *table) name() string  { return config.TableName(t.Schema, t.Relation) }
func (t *table) isKeyed() bool { return t.key != nil }

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// isTenants tells whether each row of a keyed table is a tenant. Its key's name, such as id, then suits no other table.
func (t *table) isTenants() bool {
	key := []string{t.key.Name}
	return slices.Equal(t.PrimaryKey, key) &&
		!slices.ContainsFunc(t.links, func(l *link) bool { return slices.Equal(l.Own, key) })
}

// isMandatory tells whether every row of the child has to name a parent.
func (l *link) isMandatory() bool {
	return !slices.ContainsFunc(l.Own, func(name string) bool { return !l.child.column(name).NotNull })
}

func (l *link) String() string { return l.parent.name() + " by " + strings.Join(l.Own, ", ") }

const tablesSQL = `
SELECT c.oid, nspname::text, relname::text, c.oid::regclass::text, (
	SELECT json_agg(json_build_object('name', attname, 'sql', quote_ident(attname), 'notnull', attnotnull,
		'type', CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(t.oid, atttypmod) END,
		'indexed', EXISTS (SELECT FROM pg_index
		                   WHERE indrelid = c.oid AND indkey[0] = attnum AND indisvalid AND indpred IS NULL)))
	FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	array(SELECT attname::text FROM pg_constraint, unnest(conkey) WITH ORDINALITY k(attnum, n)
	      JOIN pg_attribute USING (attnum) WHERE conrelid = c.oid AND contype = 'p' AND attrelid = c.oid ORDER BY n),
	EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = $1),
	c.relhasrules OR EXISTS (
		SELECT FROM pg_trigger WHERE (tgrelid = c.oid OR pg_partition_root(tgrelid) = c.oid) AND NOT tgisinternal
		AND tgtype & 16 > 0 AND tgenabled = 'O' AND NOT starts_with(tgname, $1))
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND ` + source.ApplicationSchemaSQL + `
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
ORDER BY nspname, relname`

// linksSQL counts a foreign key that is declared on partitions as their table's, and a repeated one once.
const linksSQL = `
SELECT min(conname::text), child, parent, confrelid::regclass::text, own, other, equals,
       bool_or(conrelid = child AND convalidated AND NOT condeferrable), bool_or(condeferrable)
FROM pg_constraint, LATERAL (
	SELECT coalesce(pg_partition_root(conrelid), conrelid)::oid, coalesce(pg_partition_root(confrelid), confrelid)::oid,
		array_agg(c.attname::text ORDER BY n), array_agg(p.attname::text ORDER BY n),
		array_agg(CASE oprnamespace WHEN 'pg_catalog'::regnamespace THEN oprname::text
		          ELSE format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) END ORDER BY n)
	FROM unnest(conkey, confkey, conpfeqop) WITH ORDINALITY k(own, other, equals, n)
	JOIN pg_operator o ON o.oid = equals JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, own)
	JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, other)) pairs(child, parent, own, other, equals)
WHERE contype = 'f' AND conparentid = 0 AND child <> parent
GROUP BY child, parent, confrelid, own, other, equals ORDER BY own, 1`

// readCatalogue returns the tables with their foreign keys. Those that the file shards have their keys, unless a
// migration is still giving them one.
func readCatalogue(ctx context.Context, cfg *config.Config, shard *source.Shard) ([]*table, error) {
	rows, err := pg.All[table](ctx, shard, tablesSQL, fillTrigger)
	if err != nil {
		return nil, pg.Unreachable(err)
	}
	links, err := pg.All[link](ctx, shard, linksSQL)
	if err != nil {
		return nil, err
	}
	catalogue, err := shard.Describe(ctx, cfg, source.Pick{})
	if err != nil {
		return nil, err
	}
	tables, byOID := lists.Map(rows, func(t table) *table { return &t }), map[uint32]*table{}
	for _, t := range tables {
		byOID[t.OID] = t
	}
	for _, l := range links {
		l.child, l.parent = byOID[l.Child], byOID[l.Parent]
		if l.child != nil && l.parent != nil {
			l.child.links = append(l.child.links, &l)
		}
	}
	for _, shapes := range catalogue {
		if t := byOID[shapes[0].OID]; t != nil && shapes[0].Kind == schema.Sharded {
			t.key = t.finished(shapes[0].ShardKey)
		}
	}
	return tables, nil
}

// finished returns a column, unless it is missing or its migration has not reached the last step, which is its index.
func (t *table) finished(name string) *column {
	if c := t.column(name); c != nil && (c.Indexed || !t.Filled) {
		return c
	}
	return nil
}
