package clickhouse

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/shardstream/shardstream/sink/managed"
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

// viewOf gives the query and the comment of the analysts' view of a storage table. The comment has a hash of the query
// and the columns' types, which a view takes when it is created.
func (t *Target) viewOf(st *storageTable) (query, comment string) {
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
	query = fmt.Sprintf("SELECT %s\nFROM %s AS %s FINAL WHERE %[3]s._deleted = 0",
		columns, t.table(storageName(st.view)), alias)
	types := list(st.columns, func(c column) string { return c.typ.String() })
	return query, fmt.Sprintf("%sview %016x", ownComment, xxhash.Sum64String(query+types))
}

// replaceView gives the statement that defines the analysts' view of a storage table.
func (t *Target) replaceView(st *storageTable) string {
	query, comment := t.viewOf(st)
	return fmt.Sprintf("CREATE OR REPLACE VIEW %s%s AS (\n%s\n) COMMENT %s",
		t.publicName(st.view.Name), t.onCluster(), query, literal(comment))
}

// layout matches what the server may write in its own way when it prints a query: quotes, escapes, spaces, brackets.
var layout = regexp.MustCompile("\\\\.|[`'\"() [:cntrl:]]")

// shows tells whether a view is that of a storage table. Someone who edits a view may well keep its comment.
func (t *Target) shows(present described, st *storageTable) bool {
	query, comment := t.viewOf(st)
	return present.comment == comment &&
		layout.ReplaceAllString(present.query, "") == layout.ReplaceAllString(query, "")
}

// publishStep takes words for the table that the view will read.
func (t *Target) publishStep(name, table string) managed.Step {
	return managed.Step{
		Text: fmt.Sprintf("-- CREATE OR REPLACE VIEW %s%s, with the columns that %s then has",
			t.publicName(name), t.onCluster(), table),
		Run: func(ctx context.Context) error { _, err := t.publish(ctx, name); return err },
	}
}

// publish points the analysts' view at the generation that serves, with that table's current columns. served is false
// if none does. Several processes may do this at once. Each checks again after it has replaced the view, so the last to
// finish leaves it right. A table that has taken the view's name is left alone, for Inspect to report.
func (t *Target) publish(ctx context.Context, name string) (served bool, err error) {
	for made := ""; ; {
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
		present, err := t.describePublic(ctx, name)
		_, comment := t.viewOf(st)
		// A view that was just made is taken on its comment, so the loop ends however a server prints the query.
		if err != nil || present.holdsData() || t.shows(present, st) || made == comment && present.comment == comment {
			return true, err
		}
		err = managed.Run(ctx, []managed.Step{t.createDatabase(t.public), t.step(t.replaceView(st))})
		if err != nil {
			return false, err
		}
		made = comment
	}
}
