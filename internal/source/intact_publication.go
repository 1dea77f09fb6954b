package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
)

// publicationRow is what the catalogue says of the publication as a whole. Shapes cover its tables.
type publicationRow struct {
	Seal string
	// Omitted lists the kinds of change that it does not publish.
	Omitted                                  string
	AllTables, ViaRoot, NoGenerated, Signals bool
	Owned                                    bool
	Role                                     string
	// Schemas has the quoted names of its TABLES IN SCHEMA.
	Schemas []string
}

// publishedSchemasSQL selects an array with a value for each schema whose tables the publication p has. The schema is
// s.refobjid: they are found through pg_depend, since Postgres 14 has no pg_publication_namespace.
func publishedSchemasSQL(value string) string {
	return `array(SELECT ` + value + ` FROM pg_depend m JOIN pg_depend s USING (classid, objid)
		WHERE m.refclassid = p.tableoid AND m.refobjid = p.oid AND s.refclassid = 'pg_namespace'::regclass
		  AND m.classid = to_regclass('pg_publication_namespace'))`
}

var publicationSQL = `
	SELECT concat_ws(' ', p.oid, p.xmin, r.oid),
	       concat_ws(', ', CASE WHEN NOT pubinsert THEN 'inserts' END, CASE WHEN NOT pubupdate THEN 'updates' END,
	                 CASE WHEN NOT pubdelete THEN 'deletes' END, CASE WHEN NOT pubtruncate THEN 'truncates' END),
	       puballtables, pubviaroot, coalesce(to_jsonb(p) ->> 'pubgencols' = 'n', false),
	       r.oid IS NOT NULL AND ` + narrowedSQL("$1", "ARRAY[to_regclass($2)::oid]") + ` IS NULL,
	       pg_has_role(pubowner, 'USAGE'), quote_ident(current_user),
	       ` + publishedSchemasSQL("s.refobjid::regnamespace::text") + `
	FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = to_regclass($2)
	WHERE pubname = $1`

// inspectPublication has one repair for all that loses changes, which is to start from an empty publication. Setting
// the options back would be enough for the stream, but Postgres would then refuse the application's updates of a table
// that has lost its replica identity meanwhile. Tables are added back one at a time, each after its identity.
func (s *Shard) inspectPublication(ctx context.Context, i *Integrity) error {
	p, err := pg.One[publicationRow](ctx, s.pool, publicationSQL, s.Schema.Name, pg.Ident(s.Schema.Name, SignalsTable))
	if pg.IgnoreNoRows(err) != nil {
		return err
	}
	name, before := "publication "+s.Schema.Name, len(i.Mendable)
	if err != nil {
		i.lost(precondition.PublicationWhole, i.captured, name+" is missing")
	} else {
		muted := i.paused && !i.hasSlot // see Shard.Withdraw
		i.lost(precondition.PublicationWhole, p.Omitted != "" && !muted, name+" leaves out "+p.Omitted)
		i.lost(precondition.PublicationWhole, p.ViaRoot, name+" has publish_via_partition_root")
		i.lost(precondition.PublicationWhole, p.NoGenerated && !i.paused, name+" leaves out generated columns")
		i.lost(precondition.PublicationWhole, p.AllTables, name+" is FOR ALL TABLES")
		i.lost(precondition.PublicationWhole, !p.Signals && !p.AllTables && i.format > 0,
			name+" leaves out the pipeline's table of signals, or filters it")
		i.Lasting.Add(precondition.PublicationOwned, !p.Owned && !p.AllTables, "this role does not own "+name,
			"ALTER PUBLICATION %s OWNER TO %s", pg.Ident(s.Schema.Name), p.Role)
		// Only a superuser can own such a publication.
		i.Lasting.Add(precondition.PublicationOwned, !p.Owned && p.AllTables, "this role does not own "+name,
			"DROP PUBLICATION %s", pg.Ident(s.Schema.Name))
	}
	i.now.Publication, i.remake = p.Seal, !p.Signals || len(i.Mendable) > before
	if i.remake {
		i.publicationRepairs = []string{s.createPublicationSQL(i.serverVersion)}
		return nil
	}
	for _, schema := range p.Schemas {
		i.Mendable.Add(precondition.PublicationSchemas, true, name+" has all tables in schema "+schema, mend)
		i.publicationRepairs = append(i.publicationRepairs, s.dropMemberSQL("TABLES IN SCHEMA "+schema))
	}
	return nil
}

// createPublicationSQL replaces the publication with one that has only the signals table in it. The lock lets setup and
// capture do so at the same time.
//
// Partitions are published under their own names. Through the root table, Postgres would label an old row as complete
// even if its partition had logged only the key.
func (s *Shard) createPublicationSQL(serverVersion int) string {
	generated := ""
	if serverVersion >= generatedColumnsSince {
		// Without this, a stored generated column under REPLICA IDENTITY FULL fails the application's updates.
		generated = ", publish_generated_columns = stored"
	}
	return s.Schema.SQL(`BEGIN; LOCK TABLE {schema}.signals IN SHARE UPDATE EXCLUSIVE MODE;
DROP PUBLICATION IF EXISTS {schema};
CREATE PUBLICATION {schema} FOR TABLE {schema}.signals WITH (publish_via_partition_root = false` + generated + `);
COMMIT;`)
}
