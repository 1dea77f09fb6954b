package clickhouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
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
			Columns: slices.Sorted(slices.Values(entry.Columns)), OrderBy: entry.OrderBy,
			PartitionBy: entry.PartitionBy, Types: entry.Types, ShardColumn: entry.ShardColumn,
		}
		view := sink.View{Name: name, Table: name, Columns: definition.Columns, Keying: sink.KeyingOf(shapes[name])}
		view.Spec, _ = json.Marshal(definition) // strings cannot fail
		views, problems = append(views, view), append(problems, t.try(ctx, view, shapes[name]), t.checkName(ctx, name))
	}
	if err := errors.Join(problems...); err != nil {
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

// checkName keeps a view from replacing something of the user's, and from a name that the server would refuse.
func (t *Target) checkName(ctx context.Context, name string) error {
	if room := maxFileName - fileNameLength(t.public); fileNameLength(name) > room {
		return fmt.Errorf("analytics.tables.%s: ClickHouse takes names of up to %d characters here, "+
			"and counts three for each byte that is no ASCII letter, digit or underscore: "+
			"rename the table, or leave it out", name, room)
	}
	query := fmt.Sprintf(`SELECT name FROM system.tables
		WHERE database = %s AND name = %s AND NOT startsWith(comment, %s)`,
		literal(t.public), literal(name), literal(ownComment))
	return t.each(ctx, query, []any{new(string)}, func() error {
		return fmt.Errorf("ClickHouse has a table %s that Shardstream did not make: rename or drop it",
			t.publicName(name))
	})
}

// maxFileName is what the server leaves for a database's and a table's name, in the name of a dropped table's file.
const maxFileName = 213

var unescaped = regexp.MustCompile(`\w`)

func fileNameLength(name string) int { return 3*len(name) - 2*len(unescaped.FindAllString(name, -1)) }
