package starter

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const publicSchema = "public"

// A foreign key of a partition, or to one, counts as its root's.
const foreignKeysSQL = `
	SELECT DISTINCT cn.nspname::text, c.relname::text, ca.attname::text,
	                pn.nspname::text, p.relname::text, pa.attname::text
	FROM pg_constraint k CROSS JOIN unnest(conkey, confkey) pair(child, parent)
	JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (conrelid, child)
	JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (confrelid, parent)
	JOIN pg_class c ON c.oid = coalesce(pg_partition_root(conrelid), conrelid)
	JOIN pg_class p ON p.oid = coalesce(pg_partition_root(confrelid), confrelid)
	JOIN pg_namespace cn ON cn.oid = c.relnamespace JOIN pg_namespace pn ON pn.oid = p.relnamespace
	WHERE contype = 'f' AND conrelid = ANY ($1::oid[] || array(
		SELECT inhrelid FROM pg_inherits WHERE pg_partition_root(inhrelid) = ANY ($1)))
	ORDER BY 1, 2, 3, 4, 5, 6`

type foreignKey struct{ Schema, Relation, Column, ToSchema, ToRelation, ToColumn string }

// survey is what the shards' catalogues hold.
type survey struct {
	// tables are those outside the tenants' schemas, in the order of their names.
	tables []*table
	// tenants is nil unless there is one schema a tenant.
	tenants *tenants
}

func (f *fleet) survey(ctx context.Context) (*survey, error) {
	_, err := askAll(ctx, f, func(ctx context.Context, shard int) (any, error) {
		if _, err := f.shards[shard].Exec(ctx, "SELECT"); err != nil {
			return nil, pg.Unreachable(err)
		}
		return nil, nil
	})
	if err != nil {
		return nil, err
	}
	byName, err := f.describe(ctx, f.cfg)
	if err != nil {
		return nil, err
	}
	if len(byName) == 0 {
		return nil, errors.New("the shards have no tables: create them, or correct the database in each URL")
	}
	all := slices.SortedFunc(maps.Values(byName), func(a, b *table) int { return cmp.Compare(a.name(), b.name()) })
	if err := f.avoidSecretKeys(ctx, all); err != nil {
		return nil, err
	}
	found := &survey{tenants: findTenants(all, len(f.shards))}
	found.tables = lists.Filter(all, func(t *table) bool { return !found.tenants.has(t.schema) })
	return found, f.linkForeignKeys(ctx, found.tables)
}

// describe reads the tables that a configuration captures, in the same way as `check`. The keys are canonical names.
func (f *fleet) describe(ctx context.Context, cfg *config.Config) (map[string]*table, error) {
	catalogues, err := askAll(ctx, f, func(ctx context.Context, shard int) (source.Catalogue, error) {
		return f.shards[shard].Describe(ctx, cfg, source.Pick{Tables: cfg.TableNames()})
	})
	tables := map[string]*table{}
	for shard, catalogue := range catalogues {
		for name, shapes := range catalogue {
			shape := shapes[0] // no entry here has schemas
			if tables[name] == nil {
				tables[name] = &table{schema: shape.Schema, relation: shape.Relation, parents: map[string]column{}}
			}
			tables[name].copies = append(tables[name].copies, tableCopy{shape, shard})
		}
	}
	return tables, err
}

// describeWith describes tables as capture would see them under these entries, which can change their row keys.
func (f *fleet) describeWith(ctx context.Context, entries map[*table]config.Table) (map[string]*table, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	cfg := *f.cfg
	cfg.Tables = map[string]config.Table{}
	for t, entry := range entries {
		entry.Schema, entry.Relation = t.schema, t.relation
		cfg.Tables[t.name()] = entry
	}
	return f.describe(ctx, &cfg)
}

// avoidSecretKeys handles tables whose row key looks like a secret. If capture finds another row key once the secret
// columns are excluded, the table is described with that key instead.
func (f *fleet) avoidSecretKeys(ctx context.Context, tables []*table) error {
	entries := map[*table]config.Table{}
	for _, t := range tables {
		if found := findSecrets(t, ""); len(found.inKey) > 0 && t.capturable() {
			entries[t] = config.Table{Local: true, Exclude: slices.Concat(found.inKey, found.leftOut)}
		}
	}
	described, err := f.describeWith(ctx, entries)
	for t := range entries {
		if other := described[t.name()]; other != nil && other.capturable() {
			t.copies = other.copies
		}
	}
	return err
}

// linkForeignKeys fills in each table's parents.
func (f *fleet) linkForeignKeys(ctx context.Context, tables []*table) error {
	byName, oids := map[string]*table{}, make([][]uint32, len(f.shards))
	for _, t := range tables {
		byName[t.name()] = t
		for _, c := range t.copies {
			oids[c.shard] = append(oids[c.shard], c.OID)
		}
	}
	keys, err := askAll(ctx, f, func(ctx context.Context, shard int) ([]foreignKey, error) {
		return pg.All[foreignKey](ctx, f.shards[shard], foreignKeysSQL, oids[shard])
	})
	for _, k := range slices.Concat(keys...) {
		child := byName[config.TableName(k.Schema, k.Relation)]
		parent := byName[config.TableName(k.ToSchema, k.ToRelation)]
		if child != nil && parent != nil && child.parents[k.Column].table == nil {
			child.parents[k.Column] = column{parent, k.ToColumn}
		}
	}
	return err
}
