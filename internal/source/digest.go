package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// Digest returns a value that changes whenever a new Survey could differ from these shapes, or Inspect could find
// something new. Unlike those, it is cheap enough to take every second: it hashes the xmin of the catalogue rows that
// they depend on. With watchNames it also covers the names of all other tables. seen is the snapshot in which it was
// taken.
//
// pg_depend stands for the publications' members, both tables and schemas, since Postgres 14 has no list of the latter.
func (s *Shard) Digest(
	ctx context.Context, shapes map[string]*Shape, watchNames bool,
) (digest string, seen Snapshot, err error) {
	var roots, leaves []uint32
	types := map[uint32]bool{}
	currency, settings := "''", ""
	for _, shape := range shapes {
		if shape.MoneyDigits != nil {
			currency = currencySQL
		}
		roots, leaves = append(roots, shape.OID), append(leaves, LeafOIDs(shape)...)
		for _, c := range shape.Columns {
			types[c.TypeOID] = true
			roots = append(roots, c.composites...) // their attributes are columns too
		}
	}
	// watchNames changes the text of the query. As a parameter, it would make Postgres plan the query on every call.
	names := "NULL"
	if watchNames {
		names = `(SELECT sum(hashtext(concat_ws(' ', c.oid, nspname, relname, relispartition)))
			FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't')`
	}
	err = s.own.QueryRow(ctx, `
		WITH own AS MATERIALIZED (
			SELECT array(SELECT objid FROM pg_depend
			             WHERE refclassid = 'pg_namespace'::regclass AND refobjid = '{schema}'::regnamespace) AS oids)
		SELECT pg_current_snapshot()::text, `+currency+`, concat_ws(' ', count(*), sum(hashint8(xmin::text::bigint)),
			(SELECT count(*) FROM {schema}.tables),
			EXISTS (TABLE {schema}.backfills), EXISTS (TABLE {schema}.ownership),
			(SELECT (rolsuper, rolbypassrls) FROM pg_roles WHERE rolname = current_user), `+names+`)
		FROM (
			SELECT xmin FROM pg_class WHERE oid = ANY ($2)
			UNION ALL SELECT xmin FROM pg_namespace
				WHERE oid IN (SELECT relnamespace FROM pg_class WHERE oid = ANY ($2))
			UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0
			UNION ALL SELECT xmin FROM pg_type WHERE oid = ANY ($3)
			UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY ($2)
			UNION ALL SELECT xmin FROM pg_constraint WHERE conrelid = ANY ($1) AND contype = 'n' AND NOT convalidated
			UNION ALL SELECT xmin FROM pg_inherits
			UNION ALL SELECT xmin FROM pg_publication
			UNION ALL SELECT xmin FROM pg_depend WHERE refclassid = 'pg_publication'::regclass
			UNION ALL SELECT xmin FROM pg_class WHERE oid = ANY ((TABLE own)::oid[])
			UNION ALL SELECT xmin FROM pg_proc WHERE oid = ANY ((TABLE own)::oid[])
			UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class = ANY ((TABLE own)::oid[])
			UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY ((TABLE own)::oid[])
			UNION ALL SELECT xmin FROM {schema}.format
			UNION ALL SELECT xmin FROM pg_auth_members
			UNION ALL SELECT xmin FROM pg_enum
			UNION ALL SELECT xmin FROM {schema}.tables WHERE shape IS NULL
			UNION ALL SELECT xmin FROM {schema}.applied) entries`,
		roots, slices.Concat(roots, leaves), slices.Collect(maps.Keys(types))).Scan(&seen, &settings, &digest)
	if err != nil || settings == "" {
		return digest, seen, err
	}
	digits, err := s.moneyDigitsUnder(ctx, settings)
	return fmt.Sprint(digest, " ", digits), seen, err
}
