package clickhouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Keeps implements sink.Managed.
func (t *Target) Keeps(table string) bool {
	_, kept := t.config.Table(table)
	return kept
}

// Plan gives a view for each of the tables that the configuration asks for.
func (t *Target) Plan(ctx context.Context, shapes map[string][]*schema.Table) ([]sink.View, error) {
	var views []sink.View
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		entry, kept := t.config.Table(name)
		if !kept {
			continue
		}
		definition := spec{
			Columns: slices.Sorted(slices.Values(entry.Columns)), OrderBy: entry.OrderBy, PartitionBy: entry.PartitionBy,
			Types: entry.Types, ShardColumn: entry.ShardColumn,
		}
		view := sink.View{Name: name, Table: name, Columns: definition.Columns}
		view.Spec, _ = json.Marshal(definition) // strings cannot fail
		views, problems = append(views, view), append(problems, t.try(ctx, view, shapes[name]))
	}
	if err := errors.Join(append(problems, t.checkNamesFree(ctx, views))...); err != nil {
		return nil, err
	}
	return views, nil
}

// try has the server judge the user's expressions and types, in a table that ends with its connection.
func (t *Target) try(ctx context.Context, view sink.View, shapes []*schema.Table) error {
	d, err := newDesign(view, shapes)
	if err != nil || len(d.spec.OrderBy)+len(d.spec.PartitionBy)+len(d.spec.Types) == 0 {
		return err
	}
	conn, err := clickhouse.Open(t.options)
	if err != nil {
		return scrub(err)
	}
	defer conn.Close()
	err = explain(conn.Exec(ctx, "CREATE TEMPORARY TABLE trial "+d.definition("ENGINE = ReplacingMergeTree(_version, _deleted)", t.durable())))
	if code := codeOf(err); code != 0 && code != errAccessDenied {
		return fmt.Errorf("analytics.tables.%s: correct its order_by, partition_by or types: %w", view.Name, err)
	}
	return err
}

// checkNamesFree keeps a view from replacing something of the user's.
func (t *Target) checkNamesFree(ctx context.Context, views []sink.View) error {
	var name string
	query := fmt.Sprintf("SELECT name FROM system.tables WHERE database = %s AND NOT startsWith(comment, %s)", literal(t.public), literal(ownComment))
	return t.each(ctx, query, []any{&name}, func() error {
		if slices.ContainsFunc(views, func(view sink.View) bool { return view.Name == name }) {
			return fmt.Errorf("ClickHouse has a table %s that Shardstream did not make: rename or drop it", t.publicName(name))
		}
		return nil
	})
}
