package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// A ledger is the table in which a migration tool lists what it has run. It is the only trace of a migration that
// consists of an UPDATE, or that ran on one shard before the move began.
type ledger struct {
	Schema, Relation string
	// Table and Version are SQL. Version is the text that names a row's migration, and says if it is complete.
	Table, Version string
}

// ledgerColumns has the ledgers of common tools. A table must have the first of the columns to count as one.
var ledgerColumns = map[string][]string{
	"schema_migrations":          {"version", "dirty"}, // Rails, Ecto, golang-migrate, dbmate
	"alembic_version":            {"version_num"},
	"django_migrations":          {"name", "app"},
	"flyway_schema_history":      {"version", "success"},
	"databasechangelog":          {"id", "author"}, // Liquibase
	"goose_db_version":           {"version_id"},
	"_prisma_migrations":         {"migration_name"},
	"knex_migrations":            {"name"},
	"migrations":                 {"migration"}, // Laravel
	"SequelizeMeta":              {"name"},
	"__EFMigrationsHistory":      {"MigrationId"},
	"_sqlx_migrations":           {"version", "success"},
	"__diesel_schema_migrations": {"version"},
}

// findLedgers omits those that the role cannot read, and those that a move or a replica writes to.
func (c *topology) findLedgers(ctx context.Context, shard *source.Shard) ([]ledger, error) {
	found, err := pg.All[ledger](ctx, shard, `
		SELECT nspname::text, relname::text, format('%I.%I', nspname, relname),
		       format('concat_ws('' '', %s)', string_agg(quote_ident(attname), ', ' ORDER BY place))
		FROM jsonb_each($1) known JOIN pg_class c ON relname = key::name JOIN pg_namespace n ON n.oid = relnamespace,
		     jsonb_array_elements_text(known.value) WITH ORDINALITY u(name, place), pg_attribute
		WHERE attrelid = c.oid AND attname = name::name AND relkind = 'r' AND relpersistence <> 't'
		  AND has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AND c.oid <> ALL ($2)
		GROUP BY nspname, relname HAVING min(place) = 1 ORDER BY 1, 2`,
		ledgerColumns, oidsOf(c.tables[shard.Name].where(isSharded)))
	return slices.DeleteFunc(found, func(l ledger) bool { return c.config.Tables[l.name()].Replicate }), err
}

func (l ledger) name() string { return config.TableName(l.Schema, l.Relation) }

// readLedgers returns the versions in each of a shard's ledgers.
func (c *topology) readLedgers(ctx context.Context, shard *source.Shard) (map[string][]string, error) {
	ledgers, err := c.findLedgers(ctx, shard)
	versions := map[string][]string{}
	for i := 0; err == nil && i < len(ledgers); i++ {
		l := ledgers[i]
		versions[l.name()], err = pg.Column[string](ctx, shard, "SELECT "+l.Version+" FROM "+l.Table)
	}
	return versions, err
}

// checkLedgers finds a migration that only one of two shards has had. A ledger that is empty when the move is planned
// is taken for that of a shard whose schema was copied. From then on the two have to gain the same versions.
func (c *integrityCheck) checkLedgers(ctx context.Context, shard *source.Shard) error {
	ours, err := c.readLedgers(ctx, shard)
	if err != nil {
		return err
	}
	return c.eachDestination(shard, func(peer *source.Shard) error {
		theirs, err := c.readLedgers(ctx, peer)
		for _, table := range lists.Keys(ours) {
			a, b := lists.Set(ours[table]), lists.Set(theirs[table])
			if maps.Equal(a, b) || slices.Contains(c.leave, table) {
				continue
			}
			fix := confirmFix
			switch {
			case c.tables[shard.Name].history != nil:
				c.removeEarlier(a, shard, table)
				c.removeEarlier(b, peer, table)
			case len(a) == 0 || len(b) == 0:
				continue
			default:
				fix = "finish the migration on %s; if the shards have had the same migrations, pass --leave " + table
			}
			for _, version := range lists.Union(lists.Keys(a), lists.Keys(b)) {
				ahead, behind := shard.Name, peer.Name
				if b[version] {
					ahead, behind = behind, ahead
				}
				if a[version] != b[version] {
					c.report(precondition.MoveMigrationsEven.Failed(
						fmt.Sprintf("table %s lists migration %q on %s and not on %s", table, version, ahead, behind),
						fix, behind))
					break
				}
			}
		}
		return err
	})
}

// removeEarlier deletes the versions that a shard's ledger had when the move began.
func (c *integrityCheck) removeEarlier(versions map[string]bool, shard *source.Shard, table string) {
	for _, version := range c.tables[shard.Name].history.Ledgers[table] {
		delete(versions, version)
	}
}
