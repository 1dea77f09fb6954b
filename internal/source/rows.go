package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// CapturedShape is a table's present shape with the exclusions that capture applies, for readers outside capture.
func (s *Shard) CapturedShape(ctx context.Context, cfg *config.Config, table string) (*Shape, error) {
	if _, configured := cfg.Tables[table]; !configured {
		return nil, fmt.Errorf("table %s is not in this process's configuration", table)
	}
	shapes, err := s.Inspect(ctx, s.DB, cfg.Tables, table)
	if err != nil {
		return nil, err
	}
	var tracked *Shape
	if err := s.DB.QueryRow(ctx, s.Schema.SQL(`SELECT (SELECT shape FROM {schema}.tables WHERE name = $1)`), table).Scan(&tracked); err != nil {
		return nil, err
	}
	shape := shapes[table]
	shape.KeepExclusions(tracked, cfg.Tables[table].Exclude)
	if obstacles := shape.Obstacles(cfg.Tables[table]); len(obstacles) > 0 {
		return nil, fmt.Errorf("table %s: %w", table, obstacles[0])
	}
	return shape, nil
}

// unalteredSQL is true while no column has been added, dropped or altered since the shape was read.
func (s *Shape) unalteredSQL() string {
	var sum int64
	for _, c := range s.Columns {
		sum += int64(c.Altered)
	}
	return fmt.Sprintf("(SELECT coalesce(sum(xmin::text::bigint), 0) = %d FROM pg_attribute WHERE attrelid = %d AND attnum > 0 AND NOT attisdropped)", sum, s.OID)
}

func textArray(conn *pgx.Conn, values []string) ([]byte, error) {
	return conn.TypeMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, values, nil)
}

// FetchRows visits the rows that have the given identities. The table is the shape's.
// It returns ErrShapeChanged, and visits nothing, if the shape is out of date.
func (s *Shard) FetchRows(ctx context.Context, at config.Table, shape *Shape, table *schema.Table, identities []string, visit func(schema.Tuple)) error {
	keys := make([]pg.TextArray, len(table.Identity()))
	for _, identity := range identities {
		// An identity from before a change of primary key can have another length.
		if parts := schema.SplitKey(identity); len(parts) == len(keys) {
			for i, part := range parts {
				keys[i].AddString(part)
			}
		}
	}
	var arrays, names, conditions []string
	var args []any
	for i, place := range table.Identity() {
		c := shape.Column(table.Columns[place].Name)
		arrays, names, args = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(names, fmt.Sprint("k", i)), append(args, &keys[i])
		conditions = append(conditions, fmt.Sprintf("t.%s %s k.k%d::%s", pg.Ident(c.Name), c.Equals, i, c.Cast))
	}
	// OFFSET 0 keeps the plan to index look-ups.
	return s.QueryRows(ctx, shape, fmt.Sprintf(`SELECT r.* FROM unnest(%s) k(%s), LATERAL (%s WHERE %s OFFSET 0) r`,
		strings.Join(arrays, ", "), strings.Join(names, ", "), shape.SelectSQL(at), strings.Join(conditions, " AND ")), args, visit)
}

// SelectSQL selects the captured columns of the table, which it calls t.
func (s *Shape) SelectSQL(at config.Table) string {
	return "SELECT " + pg.Idents(s.CapturedNames()) + " FROM " + Qualified(at) + " t"
}

// QueryRows visits the rows of a query that is built on the shape's SelectSQL, in any order.
// It returns ErrShapeChanged, and visits nothing, if the shape is out of date.
func (s *Shard) QueryRows(ctx context.Context, shape *Shape, query string, args []any, visit func(schema.Tuple)) error {
	// The unaltered check yields a row even when nothing matches.
	rows, _ := s.DB.Query(ctx, "SELECT "+shape.unalteredSQL()+", found.* FROM (SELECT) one LEFT JOIN (SELECT true, q.* FROM ("+query+") q) found ON true",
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
	if pg.Is(rows.Err(), pg.UndefinedColumn, pg.CachedPlanChanged) {
		return ErrShapeChanged
	}
	return pg.WithoutValues(rows.Err())
}
