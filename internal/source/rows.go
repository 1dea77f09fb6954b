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
	var selected, arrays, names, conditions []string
	for _, name := range shape.CapturedNames() {
		selected = append(selected, "t."+pg.Ident(name))
	}
	args := []any{pgx.QueryResultFormats{pgx.TextFormatCode}}
	for i, place := range table.Identity() {
		c := shape.Column(table.Columns[place].Name)
		arrays, names, args = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(names, fmt.Sprint("k", i)), append(args, &keys[i])
		conditions = append(conditions, fmt.Sprintf("t.%s %s k.k%d::%s", pg.Ident(c.Name), c.Equals, i, c.Cast))
	}
	// The unaltered check yields a row even when nothing matches. OFFSET 0 keeps the plan to index look-ups.
	rows, _ := s.DB.Query(ctx, fmt.Sprintf(`
		SELECT %s, found.* FROM (SELECT) one LEFT JOIN (
			SELECT true, r.* FROM unnest(%s) k(%s), LATERAL (SELECT %s FROM %s t WHERE %s OFFSET 0) r) found ON true`,
		shape.unalteredSQL(), strings.Join(arrays, ", "), strings.Join(names, ", "),
		strings.Join(selected, ", "), Qualified(at), strings.Join(conditions, " AND ")), args...)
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
