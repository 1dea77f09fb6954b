package replica

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// layout is the statements that write rows of one shape. Each takes one array of Postgres text for each of its columns.
type layout struct {
	table *schema.Table
	// written are the columns that insert takes: all but those that the shard generates.
	written, all   []int
	remove, insert string
	// forget takes the identity's columns, and stamp those and the versions.
	forget, stamp string
	// upsert is a reference table's alternative to remove and insert. Each statement takes all columns.
	upsert []string
}

// describe gives nil if the shard lacks the table.
func describe(ctx context.Context, cfg *config.Config, shard *source.Shard, table string) (*source.Shape, error) {
	catalogue, err := shard.Describe(ctx, cfg, source.Pick{Tables: []string{table}})
	if len(catalogue[table]) == 0 {
		return nil, err
	}
	return catalogue[table][0], nil
}

// inspect is describe for a table that has to be there.
func (r *Replica) inspect(ctx context.Context, table string) (*source.Shape, error) {
	shape, err := describe(ctx, r.config, r.shard, table)
	if err == nil && shape == nil {
		err = source.Problem{Cause: fmt.Sprintf("shard %s has no table %s", r.shard.Name, table), Fix: "create it"}
	}
	return shape, err
}

func (r *Replica) layout(ctx context.Context, table *schema.Table) (*layout, error) {
	if known := r.layouts[table.Version()]; known != nil {
		return known, nil
	}
	shape, err := r.inspect(ctx, table.Name)
	if err != nil {
		return nil, err
	}
	l, name := &layout{table: table}, shape.Qualified()
	var names, casts []string
	for i, column := range table.Columns {
		c := shape.Column(column.Name)
		// Another type could round or cut a value without an error.
		if c == nil || c.Type != column.Type {
			return nil, source.Problem{
				Cause: fmt.Sprintf("table %s on shard %s lacks column %q, or has another type for it", table.Name, r.shard.Name, column.Name),
				Fix:   "make the shards' tables alike",
			}
		}
		if l.all = append(l.all, i); c.Generated == "" {
			l.written, names, casts = append(l.written, i), append(names, c.Name), append(casts, c.Cast)
		}
	}
	from, values := unnest(casts)
	l.insert = fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s", name, pg.Idents(names), strings.Join(values, ", "), from)
	l.identify(r.schema, name, shape)
	if table.Kind == schema.Reference {
		l.upsert = upsertSQL(table, name, shape)
	}
	r.layouts[table.Version()] = l
	return l, nil
}

// identify makes the statements that find rows by their identity. As that includes the shard key, no other tenant's row is found.
func (l *layout) identify(own pg.Schema, name string, shape *source.Shape) {
	var casts, conditions []string
	for _, i := range l.table.Identity() {
		casts = append(casts, shape.Column(l.table.Columns[i].Name).Cast)
	}
	from, values := unnest(casts)
	for n, i := range l.table.Identity() {
		c := shape.Column(l.table.Columns[i].Name)
		conditions = append(conditions, fmt.Sprintf("t.%s %s %s", pg.Ident(c.Name), c.Equals, values[n]))
	}
	l.remove = fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s", name, from, strings.Join(conditions, " AND "))
	versions, table, identity := own.SQL("{schema}.versions"), pg.Literal(l.table.Name), "ROW("+strings.Join(values, ", ")+")::text"
	l.forget = fmt.Sprintf("DELETE FROM %s USING %s WHERE table_name = %s AND identity = %s", versions, from, table, identity)
	from, values = unnest(append(casts, "bigint"))
	l.stamp = fmt.Sprintf("INSERT INTO %s SELECT %s, %s, %s FROM %s", versions, table, identity, values[len(casts)], from)
}

// upsertSQL changes rows in place, so that a foreign key's check neither misses one nor waits for it.
// ON CONFLICT would not do: it locks out those checks whenever it sets a unique column, even to the same value.
func upsertSQL(table *schema.Table, name string, shape *source.Shape) []string {
	var casts []string
	for _, column := range table.Columns {
		casts = append(casts, shape.Column(column.Name).Cast)
	}
	from, values := unnest(casts)
	var matches, fixed, wanted, assignments, written, inserted []string
	for i, column := range table.Columns {
		c, key := shape.Column(column.Name), slices.Contains(table.Identity(), i)
		ident := pg.Ident(c.Name)
		if key {
			matches = append(matches, fmt.Sprintf("t.%s %s %s", ident, c.Equals, values[i]))
		}
		if c.Generated == "" {
			written, inserted = append(written, ident), append(inserted, values[i])
		}
		if key || c.Identity == "a" {
			fixed, wanted = append(fixed, "t."+ident), append(wanted, values[i])
		} else if c.Generated == "" {
			assignments = append(assignments, ident+" = "+values[i])
		}
	}
	list, match := func(parts []string) string { return strings.Join(parts, ", ") }, strings.Join(matches, " AND ")
	// A row is still replaced if its key is spelt differently, or it has another GENERATED ALWAYS identity.
	statements := []string{fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s AND ROW(%s)::text <> ROW(%s)::text", name, from, match, list(fixed), list(wanted))}
	if len(assignments) > 0 {
		statements = append(statements, fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s", name, list(assignments), from, match))
	}
	return append(statements, fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s WHERE NOT EXISTS (SELECT FROM %[1]s t WHERE %[5]s)",
		name, list(written), list(inserted), from, match))
}

// sweepSQL removes a reference table's rows that have no version of $1 or above, which includes those that the replica never wrote.
func (r *Replica) sweepSQL(ctx context.Context, table string) (string, error) {
	shape, err := describe(ctx, r.config, r.shard, table)
	if err != nil {
		return "", err
	}
	if shape == nil {
		forget := r.schema.SQL("DELETE FROM {schema}.versions WHERE version < $1 AND table_name = ")
		return forget + pg.Literal(table), nil
	}
	columns := slices.Clone(shape.PrimaryKey)
	for i, column := range columns {
		columns[i] = "t." + pg.Ident(column)
	}
	return fmt.Sprintf(`WITH forgotten AS (DELETE FROM %s WHERE table_name = %s AND version < $1)
		DELETE FROM %s t WHERE NOT EXISTS (SELECT FROM %[1]s v WHERE v.table_name = %[2]s AND v.identity = ROW(%[4]s)::text AND v.version >= $1)`,
		r.schema.SQL("{schema}.versions"), pg.Literal(table), shape.Qualified(), strings.Join(columns, ", ")), nil
}

// unnest gives a FROM item over one text array for each type, and each one's value as that type.
func unnest(casts []string) (from string, values []string) {
	var arrays, names []string
	for i, cast := range casts {
		arrays, names = append(arrays, fmt.Sprintf("unnest($%d::text[])", i+1)), append(names, fmt.Sprint("c", i))
		values = append(values, fmt.Sprintf("u.c%d::%s", i, cast))
	}
	return fmt.Sprintf("(SELECT %s) u(%s)", strings.Join(arrays, ", "), strings.Join(names, ", ")), values
}
