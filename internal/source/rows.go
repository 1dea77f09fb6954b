package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// unalteredSQL is true while the table has its name, its columns and its unique indexes as when the shape was read.
func (s *Shape) unalteredSQL() string {
	var sum int64
	for _, c := range s.Columns {
		sum += int64(c.Altered)
	}
	return fmt.Sprintf(`(
		SELECT coalesce(sum(xmin::text::bigint), 0) = %d AND to_regclass(%s) = %d::oid AND %s = %d
		FROM pg_attribute WHERE attrelid = %[3]d AND attnum > 0 AND NOT attisdropped)`,
		sum, pg.Literal(s.Qualified()), s.OID, uniqueSumSQL(fmt.Sprint(s.OID)), s.UniqueSum)
}

// FetchRows visits the rows that have the given identities. The table is the shape's.
// It passes over those that this relation cannot have: another shard's local rows, and another tenant's schema's.
// It returns ErrShapeChanged if the shape is out of date.
func (s *Shard) FetchRows(ctx context.Context, shape *Shape, table *schema.Table, identities []string, visit func(schema.Tuple)) error {
	var keyed, local [][]string
	for _, identity := range identities {
		switch shard, parts := schema.SplitIdentity(identity); {
		case shard == s.Name && table.HasLocalRows():
			local = append(local, parts)
		case shard != "" || table.Kind == schema.Local:
		case table.Kind != schema.PerSchema:
			keyed = append(keyed, parts)
		case parts[0] == shape.Tenant():
			keyed = append(keyed, parts[1:])
		}
	}
	places, isLocal := table.Identity(), "true"
	if table.Kind == schema.PerSchema {
		places = places[1:]
	}
	if table.NullableKey {
		isLocal = "t." + pg.Ident(table.ShardKey) + " IS NULL"
	}
	if len(local) > 0 {
		err := s.fetchBy(ctx, shape, table, table.LocalIdentity(), local, isLocal, visit)
		if err != nil || len(keyed) == 0 {
			return err
		}
	}
	return s.fetchBy(ctx, shape, table, places, keyed, "true", visit)
}

// fetchBy visits the rows that meet a condition, and have one of the keys in the columns at these places.
func (s *Shard) fetchBy(
	ctx context.Context, shape *Shape, table *schema.Table, places []int, keys [][]string, condition string, visit func(schema.Tuple),
) error {
	values := make([]pg.TextArray, len(places))
	for _, key := range keys {
		// An identity from before a change of primary key can have another length.
		for i := 0; len(key) == len(places) && i < len(key); i++ {
			values[i].AddString(key[i])
		}
	}
	arrays, names, args := make([]string, len(places)), make([]string, len(places)), make([]any, len(places))
	for i, place := range places {
		c := shape.Column(table.Columns[place].Name)
		arrays[i], names[i], args[i] = fmt.Sprintf("$%d::text[]", i+1), fmt.Sprint("k", i), &values[i]
		condition += fmt.Sprintf(" AND t.%s %s k.k%d::%s", pg.Ident(c.Name), c.Equals, i, c.Cast)
	}
	// OFFSET 0 keeps the plan to index look-ups.
	return s.QueryRows(ctx, shape, fmt.Sprintf(`SELECT r.* FROM unnest(%s) k(%s), LATERAL (%s WHERE %s OFFSET 0) r`,
		strings.Join(arrays, ", "), strings.Join(names, ", "), shape.SelectSQL(), condition), args, visit)
}

// SelectSQL selects the columns of Table from the relation, which it calls t.
func (s *Shape) SelectSQL() string {
	return "SELECT " + s.selectList() + " FROM " + s.Qualified() + " t"
}

func (s *Shape) selectList() string {
	if s.Kind == schema.PerSchema {
		return pg.Literal(s.Tenant()) + "::text AS " + schema.SchemaColumn + ", " + pg.Idents(s.CapturedNames())
	}
	return pg.Idents(s.CapturedNames())
}

// QueryRows visits the rows of a query that is built on the shape's SelectSQL, in any order.
// It returns ErrShapeChanged, and visits nothing, if the shape is out of date.
func (s *Shard) QueryRows(ctx context.Context, shape *Shape, query string, args []any, visit func(schema.Tuple)) error {
	// The unaltered check yields a row even when nothing matches.
	rows, _ := s.pool.Query(ctx, "SELECT "+shape.unalteredSQL()+", found.* FROM (SELECT) one LEFT JOIN (SELECT true, q.* FROM ("+query+") q) found ON true",
		append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
	defer rows.Close()
	for rows.Next() {
		switch values := rows.RawValues(); {
		case string(values[0]) != "t":
			return ErrShapeChanged
		case values[1] != nil:
			visit(values[2:])
		}
	}
	if pg.Missing(rows.Err()) || pg.Is(rows.Err(), pg.UndefinedColumn, pg.CachedPlanChanged) {
		return ErrShapeChanged
	}
	return pg.WithoutValues(rows.Err())
}
