package clickhouse

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/lists"
)

// described is what the server says of a table or a view. It is the zero value for one that does not exist.
type described struct {
	engine, comment, sortKey string
	// query is a view's SELECT.
	query string
	// withTTL is a table's CREATE statement, if that may have a TTL.
	withTTL string
	columns []describedColumn
}

type describedColumn struct {
	name, typ, comment string
	// defaultKind is empty, DEFAULT, ALIAS, MATERIALIZED or EPHEMERAL.
	defaultKind string
	key         bool
}

// catalog has the tables and views of the pipeline's two databases by name. Only the private ones have their columns.
type catalog struct{ public, private map[string]described }

// columnsSQL selects, as fields, the columns of each private table that meets a condition, for parseColumns.
func (t *Target) columnsSQL(condition string) string {
	return fmt.Sprintf(`SELECT database, table, arrayMap(c -> c.2, arraySort(groupArray(
		(position, [name, type, comment, default_kind, toString(is_in_sorting_key)])))) AS fields
		FROM system.columns WHERE database = %s AND %s GROUP BY database, table`, literal(t.private), condition)
}

func parseColumns(fields [][]string) []describedColumn {
	return lists.Map(fields, func(f []string) describedColumn {
		return describedColumn{name: f[0], typ: f[1], comment: f[2], defaultKind: f[3], key: f[4] == "1"}
	})
}

// readCatalog takes one query, however many tables there are.
func (t *Target) readCatalog(ctx context.Context) (catalog, error) {
	query := fmt.Sprintf(`SELECT t.*, c.fields FROM (
		SELECT database, name, engine, comment, sorting_key, as_select,
			if(position(create_table_query, ' TTL ') > 0, create_table_query, '') AS with_ttl
		FROM system.tables WHERE database IN (%s, %s)
		) AS t LEFT JOIN (%s) AS c ON c.database = t.database AND c.table = t.name`,
		literal(t.public), literal(t.private), t.columnsSQL("true"))
	found := catalog{public: map[string]described{}, private: map[string]described{}}
	var database, name string
	var d described
	var fields [][]string
	into := []any{&database, &name, &d.engine, &d.comment, &d.sortKey, &d.query, &d.withTTL, &fields}
	err := t.each(ctx, query, into, func() error {
		d.columns = parseColumns(fields)
		if database == t.public {
			found.public[name] = d
		} else {
			found.private[name] = d
		}
		return nil
	})
	return found, err
}

// describePublic describes what has a name in the analysts' database.
func (t *Target) describePublic(ctx context.Context, name string) (d described, err error) {
	query := fmt.Sprintf("SELECT engine, comment, as_select FROM system.tables WHERE database = %s AND name = %s",
		literal(t.public), literal(name))
	err = t.one(ctx, query, &d.engine, &d.comment, &d.query)
	return d, err
}

// holdsData tells a table from an ordinary view, which can be replaced with no loss.
func (d described) holdsData() bool { return d.engine != "" && d.engine != "View" }
