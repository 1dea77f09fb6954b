package replica

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// statements is the SQL that writes rows of one shape to the shard.
// Each statement takes one array of Postgres text for each of its columns, so a whole batch is one execution.
type statements struct {
	// identity, stored and all are sets of columns, as positions in a row.
	identity, stored, all []int
	// remove takes the identity columns, and insert the stored ones.
	remove, insert string
	// deleteVersions takes the identity columns. insertVersions takes those and an array of the rows' versions.
	deleteVersions, insertVersions string
	// upsert is a reference table's alternative to remove and insert. Each of its statements takes all columns.
	upsert []string
	// shape is the shard's own table.
	shape *source.Shape
	// encoding is the shard's. The arrays' elements are escaped for it.
	encoding pg.Encoding
}

// projectAll selects every column and has no key, so it holds every row.
//
// A replica must never use a view's projection. A move deletes the original rows once it has copied and verified
// them, so anything that a filter dropped or a mask altered here would be lost for good.
func projectAll(table *schema.Table) *schema.Projection {
	projection, _ := table.Project(nil, nil) // with no key, no column can be lacking
	return projection
}

// storedColumns lists the columns that the writer inserts and the auditor compares: all but those that the replica's
// shard generates. It computes those itself, and not every version of Postgres streams them.
func storedColumns(table *schema.Table, shape *source.Shape) []int {
	return slices.DeleteFunc(projectAll(table).Columns, func(i int) bool {
		c := shape.Column(table.Columns[i].Name)
		return c != nil && c.Generated != ""
	})
}

// bind builds the statements for a shape in the stream, if the shard's table can hold its rows exactly.
func (r *Replica) bind(ctx context.Context, table *schema.Table) (*statements, error) {
	shape, err := r.inspect(ctx, table.Name)
	if err != nil {
		return nil, err
	}
	for _, column := range table.Columns {
		// Another type could round or cut a value without an error.
		if c := shape.Column(column.Name); c == nil || c.Type != column.Type {
			return nil, source.Problem{
				Cause: fmt.Sprintf("table %s on shard %s lacks column %q, or has another type for it",
					table.Name, r.shard.Name, column.Name),
				Fix: "make the shards' tables alike",
			}
		}
	}
	s := &statements{identity: table.Identity(), stored: storedColumns(table, shape), all: projectAll(table).Columns}
	s.shape, s.encoding = shape, shape.Encoding()
	keys, rows := newInput(table, shape, s.identity), newInput(table, shape, s.stored)
	s.remove = fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s", shape.Qualified(), keys.from, keys.match())
	s.insert = insertSQL(shape, rows.names, rows.values, rows.from)

	versions, name := r.schema.SQL("{schema}.versions"), pg.Literal(table.Name)
	identity := "ROW(" + commas(keys.values) + ")::text"
	s.deleteVersions = fmt.Sprintf("DELETE FROM %s USING %s WHERE table_name = %s AND identity = %s",
		versions, keys.from, name, identity)
	s.insertVersions = fmt.Sprintf("INSERT INTO %s SELECT %s, %s, u.c%d::bigint FROM %s",
		versions, name, identity, len(s.identity), unnestSQL(len(s.identity)+1))
	if table.Kind == schema.Reference {
		s.upsert = upsertSQL(table, shape, newInput(table, shape, s.all))
	}
	return s, nil
}

// input is the SQL by which a statement reads its arrays as rows.
type input struct {
	// from is a FROM item with one row for each element of the arrays.
	from string
	// names has the quoted name of each array's column, and values the element as that column's type.
	names, values []string
	// conditions compare the identity columns with those of the table's row t.
	conditions []string
}

// newInput takes one array for each of the columns at these positions. The shard must have them all.
func newInput(table *schema.Table, shape *source.Shape, columns []int) input {
	in := input{from: unnestSQL(len(columns))}
	for n, i := range columns {
		c := shape.Column(table.Columns[i].Name)
		in.names = append(in.names, pg.Ident(c.Name))
		text := shape.Encoding().UnescapeSQL(fmt.Sprint("u.c", n))
		in.values = append(in.values, c.ValueSQL(text))
		if slices.Contains(table.Identity(), i) {
			in.conditions = append(in.conditions, c.EqualsSQL("t."+in.names[n], text))
		}
	}
	return in
}

// match finds the row t by its identity. That includes the shard key, so it never finds another tenant's row.
func (in input) match() string { return strings.Join(in.conditions, " AND ") }

// unnestSQL is a FROM item u with the columns c0, c1 and so on, read from as many parameters of type text[].
func unnestSQL(count int) string {
	var arrays, names []string
	for i := range count {
		arrays = append(arrays, fmt.Sprintf("unnest($%d::text[])", i+1))
		names = append(names, fmt.Sprint("c", i))
	}
	return fmt.Sprintf("(SELECT %s) u(%s)", commas(arrays), commas(names))
}

func commas(parts []string) string { return strings.Join(parts, ", ") }

func insertSQL(shape *source.Shape, names, values []string, from string) string {
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
		shape.Qualified(), commas(names), commas(values), from)
}

// upsertSQL changes rows in place, so that a foreign key's check neither misses one nor waits for it.
// ON CONFLICT would not do: it locks out those checks whenever it sets a unique column, even to the same value.
func upsertSQL(table *schema.Table, shape *source.Shape, in input) []string {
	var fixed, fixedValues, names, values []string
	for i, column := range table.Columns {
		c := shape.Column(column.Name)
		if c.Generated == "" {
			names, values = append(names, in.names[i]), append(values, in.values[i])
		}
		if isFixed(table, shape, i) {
			fixed, fixedValues = append(fixed, "t."+in.names[i]), append(fixedValues, in.values[i])
		}
	}
	name, match := shape.Qualified(), in.match()
	// So a row is deleted and inserted again if a fixed column prints differently, as an equal key can.
	sql := []string{fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s AND ROW(%s)::text <> ROW(%s)::text",
		name, in.from, match, commas(fixed), commas(fixedValues))}
	if update := updateSQL(table, shape, projectAll(table).Columns); update != "" {
		sql = append(sql, update)
	}
	return append(sql, insertSQL(shape, names, values, in.from)+
		fmt.Sprintf(" WHERE NOT EXISTS (SELECT FROM %s t WHERE %s)", name, match))
}

// isFixed tells whether an UPDATE leaves a column alone: it is the identity's, or GENERATED ALWAYS AS IDENTITY.
func isFixed(table *schema.Table, shape *source.Shape, column int) bool {
	return slices.Contains(table.Identity(), column) || shape.Column(table.Columns[column].Name).Identity == "a"
}

// updateSQL takes some columns, among them the identity's. It is empty if none of them can be set.
func updateSQL(table *schema.Table, shape *source.Shape, columns []int) string {
	in := newInput(table, shape, columns)
	var assignments []string
	for n, i := range columns {
		if !isFixed(table, shape, i) && shape.Column(table.Columns[i].Name).Generated == "" {
			assignments = append(assignments, in.names[n]+" = "+in.values[n])
		}
	}
	if len(assignments) == 0 {
		return ""
	}
	return fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s",
		shape.Qualified(), commas(assignments), in.from, in.match())
}

// sweepSQL deletes the rows of a reference table that have no version of $1 or above. That includes the rows which
// the replica never wrote. If the shard lacks the table, it deletes only the old versions.
func (r *Replica) sweepSQL(ctx context.Context, table string) (string, error) {
	shape, err := describe(ctx, r.config, r.shard, table)
	versions, name := r.schema.SQL("{schema}.versions"), pg.Literal(table)
	deleteVersions := fmt.Sprintf("DELETE FROM %s WHERE table_name = %s AND version < $1", versions, name)
	if shape == nil {
		return deleteVersions, err
	}
	key := lists.Map(shape.PrimaryKey, func(column string) string { return "t." + pg.Ident(column) })
	return fmt.Sprintf(`WITH forgotten AS (%s) DELETE FROM %s t WHERE NOT EXISTS (
		SELECT FROM %s v WHERE v.table_name = %s AND v.identity = ROW(%s)::text AND v.version >= $1)`,
		deleteVersions, shape.Qualified(), versions, name, commas(key)), nil
}
