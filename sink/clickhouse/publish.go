package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

func (t *Target) publicName(name string) string { return identifier(t.public) + "." + identifier(name) }

// shardColumn is where analysts see the shard that a row last came from.
const shardColumn = "_shard"

func (st *storageTable) showsShard() bool { return st.key.local || st.spec.ShardColumn }

// shownName is the name under which analysts see a column. It is the source's name, with an underscore added if that
// could be confused with shardColumn.
func (st *storageTable) shownName(c column) string {
	if st.showsShard() && strings.TrimRight(c.name, "_") == shardColumn {
		return c.name + "_"
	}
	return c.name
}

// replaceView gives the statement that defines the analysts' view of a storage table, and the view's comment. The
// comment has a hash of the definition, so that publish can tell whether the view is up to date.
func (t *Target) replaceView(st *storageTable) (statement, comment string) {
	// ClickHouse lets a column's alias shadow the table's alias and any unqualified column. So every column is
	// qualified, with an alias that no column's name starts with.
	alias := "stored"
	for slices.ContainsFunc(st.columns, func(c column) bool { return strings.HasPrefix(c.name, alias) }) {
		alias += "_"
	}
	columns := list(st.copied(), func(c column) string {
		return alias + "." + c.sql() + " AS " + identifier(st.shownName(c))
	})
	if st.showsShard() {
		columns += ", " + alias + "._source AS " + identifier(shardColumn)
	}
	query := fmt.Sprintf("SELECT %s\nFROM %s AS %s FINAL WHERE %[3]s._deleted = 0",
		columns, t.table(storageName(st.view)), alias)
	types := list(st.columns, func(c column) string { return c.typ.String() })
	comment = fmt.Sprintf("%sview %016x", ownComment, xxhash.Sum64String(query+types))
	return fmt.Sprintf("CREATE OR REPLACE VIEW %s%s AS (\n%s\n) COMMENT %s",
		t.publicName(st.view.Name), t.onCluster(), query, literal(comment)), comment
}

// publish points the analysts' view at the generation that serves, with that table's current columns. served is false
// if none does. Several processes may do this at once. Each checks again after it has replaced the view, so the last to
// finish leaves it right.
func (t *Target) publish(ctx context.Context, name string) (served bool, err error) {
	for {
		if err := t.syncReplica(ctx, viewsTable); err != nil {
			return false, err
		}
		serving, err := t.readViews(ctx, "AND serving AND name = "+literal(name)+" ORDER BY revision DESC LIMIT 1")
		if err != nil || len(serving) == 0 {
			return false, err
		}
		if serving[0].Frozen {
			return true, nil // it gains no columns, and its table may be gone
		}
		st, err := t.readStorageTable(ctx, serving[0])
		if err != nil {
			return false, err
		}
		var present string
		err = t.one(ctx, fmt.Sprintf("SELECT comment FROM system.tables WHERE database = %s AND name = %s",
			literal(t.public), literal(name)), &present)
		statement, wanted := t.replaceView(st)
		if err != nil || present == wanted {
			return true, err
		}
		if err := t.step(statement).Run(ctx); err != nil {
			return false, err
		}
	}
}
