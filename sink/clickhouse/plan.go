package clickhouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Wanted implements managed.Target. A table's view has the table's name.
func (t *Target) Wanted(table string) (views []string, exact bool) {
	return managed.WantedByTable(table, t.config.Table, t.config.Tables)
}

// Selection implements managed.Selective.
func (t *Target) Selection(view sink.View) selection.Selection {
	entry, _ := t.config.Table(view.Table)
	return selection.New(entry.Where, entry.Mask, t.maskKey)
}

// Define implements managed.Target.
func (t *Target) Define(ctx context.Context, view *sink.View, shapes []*schema.Table) error {
	entry, _ := t.config.Table(view.Table)
	view.Columns = slices.Sorted(slices.Values(entry.Columns))
	view.Spec, _ = json.Marshal(spec{ // strings cannot fail
		Columns: view.Columns, OrderBy: entry.OrderBy,
		PartitionBy: entry.PartitionBy, Types: entry.Types, ShardColumn: entry.ShardColumn,
	})
	return errors.Join(t.tryDefinition(ctx, *view, shapes), t.checkName(ctx, view.Name))
}

// tryDefinition has the server check the user's expressions and types, by creating a temporary table on a connection of
// its own.
func (t *Target) tryDefinition(ctx context.Context, view sink.View, shapes []*schema.Table) error {
	d, err := planTable(view, shapes)
	if err != nil || len(d.spec.OrderBy)+len(d.spec.PartitionBy)+len(d.spec.Types) == 0 {
		return err
	}
	conn, err := clickhouse.Open(t.options)
	if err != nil {
		return scrub(err)
	}
	defer conn.Close()
	err = keepMessage(conn.Exec(ctx, "CREATE TEMPORARY TABLE trial "+
		d.definition("ENGINE = ReplacingMergeTree(_version, _deleted)", t.durabilitySettings())))
	if code := codeOf(err); code != 0 && code != errAccessDenied {
		return fmt.Errorf("analytics.tables.%s: correct its order_by, partition_by or types: %w", view.Name, err)
	}
	return err
}

// checkName refuses a view's name if the server would, or if the view would replace a table of the user's.
func (t *Target) checkName(ctx context.Context, name string) error {
	if room := maxFileName - fileNameLength(t.public); fileNameLength(name) > room {
		return fmt.Errorf("analytics.tables.%s: ClickHouse takes names of up to %d characters here, "+
			"and counts three for each byte that is no ASCII letter, digit or underscore: "+
			"rename the table, or leave it out", name, room)
	}
	present, err := t.describePublic(ctx, name)
	if err != nil || present.engine == "" || !present.holdsData() && strings.HasPrefix(present.comment, ownComment) {
		return err
	}
	// A view under a name that the pipeline serves is its own, redefined.
	served, err := t.readViews(ctx, "AND serving AND name = "+literal(name))
	if code := codeOf(err); err != nil && code != proto.ErrUnknownTable && code != proto.ErrUnknownDatabase {
		return err
	}
	if len(served) > 0 && !present.holdsData() {
		return nil
	}
	return fmt.Errorf("ClickHouse has a table %s that Shardstream did not make: rename or drop it", t.publicName(name))
}

// maxFileName is the longest that a database's and a table's escaped names may be together. The server puts both in a
// file's name when it drops the table.
const maxFileName = 213

var unescaped = regexp.MustCompile(`\w`)

func fileNameLength(name string) int { return 3*len(name) - 2*len(unescaped.FindAllString(name, -1)) }
