package clickhouse

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Follow adds and widens columns until the view's table holds the shape.
func (t *Target) Follow(ctx context.Context, view sink.View, shape *schema.Table) error {
	_, err := t.follow(ctx, view, shape)
	return err
}

func (t *Target) follow(ctx context.Context, view sink.View, shape *schema.Table) (*layout, error) {
	l, err := t.alterFor(ctx, view, shape)
	if err != nil {
		return nil, err
	}
	if _, err := t.publish(ctx, view.Name); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.layouts[view.ID()] = l
	return l, nil
}

func (t *Target) alterFor(ctx context.Context, view sink.View, shape *schema.Table) (*layout, error) {
	var failure error
	for failedAt := -1; ; {
		l, err := t.readLayout(ctx, view)
		if err != nil {
			return nil, err
		}
		alterations, err := l.alterations(shape)
		if err != nil || len(alterations) == 0 {
			return l, err
		}
		if l.revision == failedAt && failure != nil {
			return nil, failure
		}
		failure, failedAt = t.exec(ctx, t.alter(l, alterations)), l.revision
	}
}

// alter is a compare-and-set. It also adds a marker column for the next revision, so it fails as a whole if another
// process has altered the table since it was read. Otherwise the slower of two could narrow a column again.
func (t *Target) alter(l *layout, alterations []string) string {
	statement := fmt.Sprintf("ALTER TABLE %s%s %s, ADD COLUMN %s%d UInt8 ALIAS 0",
		t.table(storageName(l.view)), t.onCluster(), strings.Join(alterations, ", "), revisionPrefix, l.revision+1)
	if t.config.Replicated {
		return statement
	}
	// Queries convert old parts as they read them, so the rewrite need not be waited for.
	return statement + " SETTINGS alter_sync = 0"
}

// alterations gives the clauses that make the table hold a shape, or CannotFollow.
func (l *layout) alterations(shape *schema.Table) (clauses []string, err error) {
	if !l.key.holds(shape) {
		return nil, l.refuse(true, "its key is now %s, and ClickHouse tells its rows apart by %s", keyOf(shape), l.key)
	}
	columns, err := l.spec.columnsFor(shape, namesOf(l.placeColumns()))
	if err != nil {
		return nil, l.refuse(false, "%v; change that in the file", err)
	}
	for _, wanted := range columns {
		at := l.index(wanted.name)
		if at < 0 {
			clauses = append(clauses, "ADD COLUMN "+l.declare(wanted))
			continue
		}
		stored := l.columns[at]
		switch wide, ok := widen(stored.typ, wanted.typ); {
		case stored.chosen && stored.typ.canWrite(wanted.source), ok && wide == stored.typ:
		case !ok || stored.chosen:
			return nil, l.refuse(stored.key && !stored.chosen,
				"column %q is stored as %s and now needs %s", stored.name, stored.typ, wanted.typ)
		case stored.key:
			return nil, l.refuse(true, "column %q now needs %s, and ClickHouse cannot alter a sort key",
				stored.name, wide)
		default:
			clauses = append(clauses, fmt.Sprintf("MODIFY COLUMN %s %s", stored.sql(), wide))
		}
	}
	return clauses, nil
}

// refuse leaves the rebuild to the pipeline if the sort key is the cause, and to the operator otherwise.
func (l *layout) refuse(rekeyed bool, format string, arguments ...any) sink.CannotFollow {
	cause := "table " + l.view.Table + ": " + fmt.Sprintf(format, arguments...)
	if rekeyed {
		return sink.Rekeyed(cause)
	}
	return sink.CannotFollow(cause + ": run `shardstream rebuild analytics`")
}

// layoutFor gives a layout that holds a shape. It is nearly always the one at hand.
func (t *Target) layoutFor(ctx context.Context, view sink.View, shape *schema.Table) (*layout, error) {
	if l := t.knownLayout(view); l != nil {
		if alterations, err := l.alterations(shape); err == nil && len(alterations) == 0 {
			return l, nil
		}
	}
	return t.follow(ctx, view, shape)
}

func (t *Target) knownLayout(view sink.View) *layout {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.layouts[view.ID()]
}
