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

func (t *Target) follow(ctx context.Context, view sink.View, shape *schema.Table) (*storageTable, error) {
	st, err := t.alterFor(ctx, view, shape)
	if err != nil {
		return nil, err
	}
	if _, err := t.publish(ctx, view.Name); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.storageTables[view.ID()] = st
	return st, nil
}

// alterFor alters the storage table until it holds the shape. An ALTER fails if another process got there first, so a
// failure is only reported if the table's revision is still the same afterwards.
func (t *Target) alterFor(ctx context.Context, view sink.View, shape *schema.Table) (*storageTable, error) {
	var failure error
	for failedAt := -1; ; {
		st, err := t.readStorageTable(ctx, view)
		if err != nil {
			return nil, err
		}
		alterations, err := st.alterations(shape)
		if err != nil || len(alterations) == 0 {
			return st, err
		}
		if st.revision == failedAt && failure != nil {
			return nil, failure
		}
		failure, failedAt = t.exec(ctx, t.alter(st, alterations)), st.revision
	}
}

// alter builds an ALTER TABLE that works as a compare-and-set. Besides the alterations it adds the column of the next
// revision, so the whole statement fails if another process has altered the table since it was read. Otherwise the
// slower of two processes could narrow a column that the faster one had widened.
func (t *Target) alter(st *storageTable, alterations []column) string {
	var clauses []string
	for _, c := range alterations {
		switch at := st.index(c.name); {
		case at < 0:
			clauses = append(clauses, "ADD COLUMN "+st.declare(c))
		case st.columns[at].typ != c.typ:
			clauses = append(clauses, fmt.Sprintf("MODIFY COLUMN %s %s", c.sql(), c.typ))
		}
	}
	clauses = append(clauses, "ADD COLUMN "+declareRevision(st.revision+1, alterations))
	statement := "ALTER TABLE " + t.table(storageName(st.view)) + t.onCluster() + " " + strings.Join(clauses, ", ")
	if t.config.Replicated {
		return statement
	}
	// Queries convert old parts as they read them, so the rewrite need not be waited for.
	return statement + " SETTINGS alter_sync = 0"
}

// alterations gives the columns to add or widen so that the table holds a shape, or CannotFollow. It also gives those
// that only lack a record of their type, having been made by an earlier release or widened by hand.
func (st *storageTable) alterations(shape *schema.Table) (altered []column, err error) {
	if !st.key.holds(shape) {
		return nil, st.refuse(true, "its key is now %s, and ClickHouse tells its rows apart by %s",
			keyOf(shape), st.key)
	}
	columns, err := st.spec.columnsFor(shape, namesOf(st.mutableKeyColumns()))
	if err != nil {
		return nil, st.refuse(false, "%v; change that in the file", err)
	}
	for _, wanted := range columns {
		at := st.index(wanted.name)
		if at < 0 {
			altered = append(altered, wanted)
			continue
		}
		stored := st.columns[at]
		switch wide, ok := widen(stored.typ, wanted.typ); {
		case stored.chosen && stored.typ.canWrite(wanted.source), ok && wide == stored.typ:
			if st.recorded[storedName(stored.name)] != stored.typ.String() {
				altered = append(altered, stored)
			}
		case !ok || stored.chosen:
			return nil, st.refuse(stored.key && !stored.chosen,
				"column %q is stored as %s and now needs %s", stored.name, stored.typ, wanted.typ)
		case stored.key:
			return nil, st.refuse(true, "column %q now needs %s, and ClickHouse cannot alter a sort key",
				stored.name, wide)
		default:
			stored.typ = wide
			altered = append(altered, stored)
		}
	}
	return altered, nil
}

// refuse builds the error that pauses the view. If the sort key is the cause (rekeyed), the running pipeline rebuilds
// the view by itself. Otherwise the error asks the operator to.
func (st *storageTable) refuse(rekeyed bool, format string, arguments ...any) sink.CannotFollow {
	cause := "table " + st.view.Table + ": " + fmt.Sprintf(format, arguments...)
	if rekeyed {
		return sink.Rekeyed(cause)
	}
	return sink.CannotFollow(cause + ": run `shardstream rebuild analytics`")
}

// storageTableFor gives the view's storage table, once it can hold a shape. The cached one nearly always can.
func (t *Target) storageTableFor(ctx context.Context, view sink.View, shape *schema.Table) (*storageTable, error) {
	if st := t.knownStorageTable(view); st != nil {
		if alterations, err := st.alterations(shape); err == nil && len(alterations) == 0 {
			return st, nil
		}
	}
	return t.follow(ctx, view, shape)
}

func (t *Target) knownStorageTable(view sink.View) *storageTable {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.storageTables[view.ID()]
}
