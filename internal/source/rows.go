package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// unalteredSQL is an SQL condition. It is true while the table has the same name, columns and unique indexes as when
// the shape was read. A query that includes it cannot return an excluded column that has since taken another's name.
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

// FetchRows visits the rows that have the given identities. table must be the shape's. It skips identities that cannot
// be in this relation: another shard's local rows, and those of another tenant's schema. It returns ErrShapeChanged if
// the shape is out of date.
func (s *Shard) FetchRows(
	ctx context.Context, shape *Shape, table *schema.Table, identities []string, visit func(schema.Tuple),
) error {
	return s.FetchLossyRows(ctx, shape, table, identities, func(row schema.Tuple, _ bool) { visit(row) })
}

// FetchLossyRows is FetchRows that also tells whether a row has a character which Postgres would convert back to other
// bytes.
func (s *Shard) FetchLossyRows(
	ctx context.Context, shape *Shape, table *schema.Table, identities []string, visit func(schema.Tuple, bool),
) error {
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

// fetchBy visits the rows that meet a condition and have one of the keys. places has the index in table of each key
// column.
func (s *Shard) fetchBy(
	ctx context.Context, shape *Shape, table *schema.Table, places []int, keys [][]string, condition string,
	visit func(schema.Tuple, bool),
) error {
	values := make([]pg.TextArray, len(places))
	for _, key := range keys {
		// Skip a key of the wrong length, which dates from before the primary key was changed.
		for i := 0; len(key) == len(places) && i < len(key); i++ {
			values[i].AddString(shape.Encoding().Escape(key[i]))
		}
	}
	arrays, names, args := make([]string, len(places)), make([]string, len(places)), make([]any, len(places))
	for i, place := range places {
		c := shape.Column(table.Columns[place].Name)
		arrays[i], names[i], args[i] = fmt.Sprintf("$%d::text[]", i+1), fmt.Sprint("k", i), &values[i]
		condition += " AND " + c.EqualsSQL("t."+pg.Ident(c.Name), shape.Encoding().UnescapeSQL("k."+names[i]))
	}
	// OFFSET 0 keeps the planner from flattening the subquery, so each key is one index lookup.
	return s.queryRows(ctx, shape, fmt.Sprintf(`SELECT r.* FROM unnest(%s) k(%s), LATERAL (%s WHERE %s OFFSET 0) r`,
		strings.Join(arrays, ", "), strings.Join(names, ", "), shape.SelectSQL(), condition), args, visit)
}

// SelectSQL selects the columns of the shape's Table from the relation, under the alias t.
func (s *Shape) SelectSQL() string {
	return "SELECT " + s.selectList() + " FROM " + s.Qualified() + " t"
}

// selectList gives text in a UTF-8 database, and in any other the bytes for decode.
func (s *Shape) selectList() string {
	values := lists.Map(s.CapturedNames(), func(name string) string { return pg.Ident(name) })
	if s.Kind == schema.PerSchema {
		values = slices.Insert(values, 0, pg.Literal(s.Tenant())+"::text")
	}
	if !s.Encoding().IsUTF8() {
		values = lists.Map(values, pg.BytesSQL)
	}
	return strings.Join(values, ", ")
}

// resultFormat is the format in which to ask for the values of selectList.
func (s *Shape) resultFormat() int16 {
	if s.Encoding().IsUTF8() {
		return pgx.TextFormatCode
	}
	return pgx.BinaryFormatCode
}

// QueryRows visits the rows of a query that is built on the shape's SelectSQL, in any order.
// It returns ErrShapeChanged, and visits nothing, if the shape is out of date.
func (s *Shard) QueryRows(ctx context.Context, shape *Shape, query string, args []any, visit func(schema.Tuple)) error {
	return s.queryRows(ctx, shape, query, args, func(row schema.Tuple, _ bool) { visit(row) })
}

func (s *Shard) queryRows(
	ctx context.Context, shape *Shape, query string, args []any, visit func(row schema.Tuple, lossy bool),
) error {
	if err := s.requireSameCurrency(ctx, shape); err != nil {
		return err
	}
	decoder, err := s.Decoder(shape.Encoding())
	if err != nil {
		return err
	}
	// The outer join returns the result of the check even when the query finds no row.
	rows, _ := s.pool.Query(ctx, "SELECT "+shape.unalteredSQL()+
		", found.* FROM (SELECT) one LEFT JOIN (SELECT true, q.* FROM ("+query+") q) found ON true",
		append([]any{pgx.QueryResultFormats{shape.resultFormat()}}, args...)...)
	defer rows.Close()
	const binaryTrue = "\x01"
	for rows.Next() {
		switch values := rows.RawValues(); {
		case string(values[0]) != "t" && string(values[0]) != binaryTrue:
			return ErrShapeChanged
		case values[1] != nil:
			var lossy bool
			if decoder != nil {
				if lossy, err = shape.decode(ctx, decoder, values[2:]); err != nil {
					return err
				}
			}
			shape.rescale(values[2:])
			visit(values[2:], lossy)
		}
	}
	if pg.Missing(rows.Err()) || pg.Is(rows.Err(), pg.UndefinedColumn, pg.CachedPlanChanged) {
		return ErrShapeChanged
	}
	return pg.WithoutValues(rows.Err())
}
