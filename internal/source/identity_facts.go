package source

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// columnsInSQL selects the names of the columns of the publication member r whose numbers a pattern finds in one of its
// fields. The field is read through JSON, since Postgres 14 lacks it.
func columnsInSQL(field, pattern string) string {
	return `(SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = r.prrelid AND attnum IN (
		SELECT m[1]::int FROM regexp_matches(to_jsonb(r) ->> '` + field + `', '` + pattern + `', 'g') m))`
}

// identitiesSQL builds the JSON of a leafIdentity for each table in $1. $2 is the pipeline's publication.
//
// A publication has a leaf if it has all tables, or the leaf, a table above it or the schema of either. The row filter
// and column list are those of the topmost such table if it publishes through the root, and otherwise the leaf's own.
var identitiesSQL = `
WITH other AS MATERIALIZED (
	SELECT p.oid, pubname, puballtables, pubviaroot, coalesce(to_jsonb(p) ->> 'pubgencols' = 'n', false) AS omits,
	       ` + publishedSchemasSQL("s.refobjid") + ` AS schemas
	FROM pg_publication p WHERE pubname <> $2 AND (pubupdate OR pubdelete))
SELECT json_build_object(
	'oid', c.oid::bigint, 'name', c.oid::regclass::text,
	'owned', pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE'),
	'present', CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING'
		ELSE coalesce(keys.present, 'USING INDEX') END,
	'keys', keys.list, 'stored', generated.stored, 'virtual', generated.virtual,
	'decoded', EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput'),
	'others', (
		SELECT json_agg(json_build_object('name', pubname, 'omits_stored', omits,
			'listed', member.listed, 'filtered', member.filtered) ORDER BY pubname)
		FROM other LEFT JOIN LATERAL (
			SELECT true AS has, ` + columnsInSQL("prattrs", `([0-9]+)`) + ` AS listed,
			       ` + columnsInSQL("prqual", `:varattno ([0-9]+)`) + ` AS filtered
			FROM unnest(c.oid || array(SELECT relid::oid FROM pg_partition_ancestors(c.oid)))
				WITH ORDINALITY up(oid, height)
			LEFT JOIN pg_publication_rel r ON prpubid = other.oid AND prrelid = up.oid
			WHERE r.oid IS NOT NULL OR (SELECT relnamespace FROM pg_class WHERE oid = up.oid) = ANY (schemas)
			ORDER BY CASE WHEN pubviaroot THEN -height ELSE height END LIMIT 1) member ON true
		WHERE puballtables OR member.has))
FROM unnest($1::oid[]) asked(oid) JOIN pg_class c USING (oid)
CROSS JOIN LATERAL (
	SELECT json_agg(attname) FILTER (WHERE attgenerated = 's') AS stored,
	       json_agg(attname) FILTER (WHERE attgenerated = 'v') AS virtual
	FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) generated
CROSS JOIN LATERAL (
	SELECT min(clause) FILTER (WHERE indisreplident AND clause <> 'DEFAULT') AS present,
	       json_agg(json_build_object('clause', clause, 'columns', k.names)
	                ORDER BY clause <> 'DEFAULT', indnkeyatts, clause) AS list
	FROM pg_index, LATERAL (
		SELECT array_agg(attname) AS names FROM unnest(indkey) WITH ORDINALITY u(number, n)
		JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE n <= indnkeyatts AND attnotnull) k,
	unnest(ARRAY[(SELECT 'USING INDEX ' || quote_ident(relname) FROM pg_class WHERE oid = indexrelid),
	             CASE WHEN indisprimary THEN 'DEFAULT' END]) clause
	WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
	  AND cardinality(k.names) = indnkeyatts AND clause IS NOT NULL) keys
WHERE relkind = 'r'`

// inspectIdentities reads the leaves with these OIDs. It omits those that are gone, and foreign tables.
func (s *Shard) inspectIdentities(ctx context.Context, oids []uint32) (map[uint32]*leafIdentity, error) {
	found, err := pg.Column[*leafIdentity](ctx, s.pool, identitiesSQL, oids, s.Schema.Name)
	if err != nil {
		return nil, fmt.Errorf("read the replica identities: %w", explainName(err))
	}
	own, err := s.identityRecords(ctx)
	if err != nil {
		return nil, err
	}
	peers, err := s.peerRecords(ctx, oids)
	if err != nil {
		return nil, err
	}
	leaves := make(map[uint32]*leafIdentity, len(found))
	for _, leaf := range found {
		leaf.record, leaf.peers = own[leaf.OID], peers[leaf.OID]
		leaves[leaf.OID] = leaf
	}
	return leaves, nil
}

// identityRecords reads this pipeline's records, by leaf. There are none before the migration that makes their table.
func (s *Shard) identityRecords(ctx context.Context) (map[uint32]*identityRecord, error) {
	records, err := pg.Value[map[uint32]*identityRecord](ctx, s.own,
		`SELECT json_object_agg(leaf::oid, r) FROM {schema}.replica_identities r`)
	return records, pg.IgnoreMissing(err)
}

// peerRecords reads the records of the database's other pipelines, by leaf and publication. It calls only the functions
// of roles that own one of the leaves: any role that may create a schema could otherwise have its code run.
func (s *Shard) peerRecords(ctx context.Context, oids []uint32) (map[uint32]map[string]identityRecord, error) {
	names, err := pg.Column[string](ctx, s.pool, `
		SELECT substr(nspname, length($1) + 1) FROM pg_namespace n JOIN pg_proc p ON pronamespace = n.oid
		WHERE proname = 'replica_identities' AND starts_with(nspname, $1) AND nspname <> $2 AND prosecdef
		  AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')
		  AND EXISTS (SELECT FROM pg_class WHERE oid = ANY ($3) AND pg_has_role(proowner, relowner, 'USAGE'))`,
		placement.OwnerCheckSchema(""), s.Schema.Open, oids)
	if err != nil {
		return nil, err
	}
	all := map[uint32]map[string]identityRecord{}
	for _, name := range names {
		records, err := pg.Value[map[uint32]identityRecord](ctx, s.pool,
			"SELECT "+pg.Ident(placement.OwnerCheckSchema(name), "replica_identities")+"()")
		if pg.IgnoreMissing(err) != nil {
			return nil, fmt.Errorf("read the replica identities of pipeline %s: %w", name, err)
		}
		for oid, record := range records {
			if all[oid] == nil {
				all[oid] = map[string]identityRecord{}
			}
			all[oid][schemaPrefix+name] = record
		}
	}
	return all, nil
}

// attachIdentities gives each shape the facts of its leaves.
func (s *Shard) attachIdentities(ctx context.Context, shapes map[uint32]*Shape) error {
	var oids []uint32
	for _, shape := range shapes {
		oids = append(oids, LeafOIDs(shape)...)
	}
	leaves, err := s.inspectIdentities(ctx, oids)
	for _, shape := range shapes {
		for _, oid := range LeafOIDs(shape) {
			if leaf := leaves[oid]; leaf != nil {
				shape.facts.identities = append(shape.facts.identities, identityPlan{leafIdentity: leaf})
			}
		}
	}
	return err
}
