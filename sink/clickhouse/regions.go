package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// identitiesPerSweep bounds the identities that one statement of sweepListed is given.
const identitiesPerSweep = 500_000

// regionsSQL is schema.Regions.Holds as a condition on a stored row, by which the server can skip the parts that it
// rules out. exact is false if the user has chosen a type that compares in another way.
func (st *storageTable) regionsSQL(regions schema.Regions) (condition string, exact bool) {
	if len(regions) == 0 {
		return "true", true
	}
	exact = true
	alternatives := lists.Map(regions, func(region schema.Region) string {
		conditions := lists.Map(region, func(bound schema.Bound) string {
			condition, ok := st.boundSQL(bound)
			exact = exact && ok
			return condition
		})
		return "(" + strings.Join(append(conditions, "true"), " AND ") + ")"
	})
	return "(" + strings.Join(alternatives, " OR ") + ")", exact
}

// boundSQL gives true where it is not exact.
func (st *storageTable) boundSQL(bound schema.Bound) (condition string, exact bool) {
	var columns []column
	for _, c := range bound.Columns {
		i := st.index(c.Name)
		if i < 0 || !st.columns[i].identity || st.columns[i].chosen {
			return "true", false
		}
		columns = append(columns, st.columns[i])
	}
	exact = true
	value := func(i int, text string) string {
		sql, ok := valueSQL(columns[i].typ, bound.Columns[i], text)
		exact = exact && ok
		return sql
	}
	compare := func(operator string, end []string) string {
		if len(end) == 0 {
			return "true"
		}
		values := make([]string, len(end))
		for i, text := range end {
			values[i] = value(i, text)
		}
		return fmt.Sprintf("(%s) %s (%s)", list(columns[:len(end)], column.sql), operator, strings.Join(values, ", "))
	}
	condition = compare(">=", bound.From) + " AND " + compare("<", bound.To)
	if bound.In != nil {
		values := list(bound.In, func(text string) string { return value(0, text) })
		condition = columns[0].sql() + " IN (" + values + ")"
	} else if slices.ContainsFunc(bound.Columns, func(c schema.BoundColumn) bool { return c.Type == "uuid" }) {
		exact = false // the server orders them by their second halves
	}
	if !exact {
		return "true", false
	}
	return condition, true
}

// valueSQL writes a value of a partition key for a column that has its default type. ok is false if it cannot hold it.
func valueSQL(typ columnType, source schema.BoundColumn, text string) (sql string, ok bool) {
	switch {
	case source.IsInteger():
		n, err := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(n, 10), err == nil && typ.isInteger()
	case source.IsTemporal():
		at, ok := parseTime([]byte(strings.Replace(strings.TrimSuffix(text, "+00"), " ", "T", 1)))
		sql = fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", at)
		if source.Type == "date" {
			sql = fmt.Sprintf("toDate32(%s)", literal(text))
		}
		return sql, ok && typ.isTemporal() && earliest <= at && at <= latest
	}
	return literal(text), typ.isText() || typ.kind == kindUUID
}

// regionKeyTypes is keyTypes as far as the regions know them. The others only have to tell rows apart.
func (st *storageTable) regionKeyTypes(regions schema.Regions) []schema.Type {
	known := &schema.Table{}
	for _, bound := range slices.Concat(regions...) {
		for _, c := range bound.Columns {
			known.Columns = append(known.Columns, schema.Column{Name: c.Name, Type: schema.Type{Name: c.Type}})
		}
	}
	return st.keyTypes([]*schema.Table{known})
}

// sweepListed is sweep for a table in which no condition finds exactly the rows of some regions. It reads the
// identities that filter leaves, and tests them here.
func (t *Target) sweepListed(
	ctx context.Context, s sweeps, regions schema.Regions, table, keyColumns, filter, identitySQL string,
) error {
	if err := t.syncReplica(ctx, table); err != nil {
		return err
	}
	query := fmt.Sprintf("SELECT %s FROM %s FINAL WHERE _deleted = 0 AND _version < %s AND %s",
		identitySQL, t.table(table), s.below, filter)
	for {
		var identity string
		found := stringVector()
		err := t.each(ctx, query, []any{&identity}, func() error {
			if found.rows < identitiesPerSweep && regions.Holds(identity) {
				addString(found, identity)
			}
			return nil
		}, s.keys...)
		count := found.rows
		if err != nil || count == 0 {
			return err
		}
		listed := sweeps{s.below, append(s.keys[:len(s.keys):len(s.keys)], external("_listed", found))}
		err = t.sweep(ctx, listed, table, keyColumns, filter+" AND "+identitySQL+" IN (SELECT c0 FROM _listed)")
		if err != nil || count < identitiesPerSweep {
			return err
		}
	}
}
