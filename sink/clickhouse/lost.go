package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// intactSQL selects the IDs of the views whose markers hold, each in its own view's table. rows is a query for the
// markers of some tables, as markersSQL makes it.
func (t *Target) intactSQL(rows string) string {
	return fmt.Sprintf(`SELECT groupArray(id) FROM (
    SELECT anyIf(_key, _marker = %[1]d) AS id FROM (%[3]s) GROUP BY storage
    HAVING countIf(_marker = %[2]d) > 0 AND minIf(number, _marker = %[2]d) <= maxIf(_version, _marker = %[1]d)
      AND storage = %[6]s
      AND (storage, anyIf(_source, _marker = %[1]d)) IN (
        SELECT name, %[4]s FROM system.tables WHERE database = %[5]s))`,
		stampRow, anchorRow, rows, t.uuidSQL(), literal(t.private), storageNameSQL("id"))
}

// markersSQL takes the SQL for the name of each row's table, for the number of its part, and for the rows.
func markersSQL(name, number, from string) string {
	return fmt.Sprintf("SELECT toString(%s) AS storage, %s AS number, _marker, _version, _key, "+
		"toString(_source) AS _source FROM %s WHERE _marker > 0", name, number, from)
}

// reading is what one look at the catalog and the markers found.
type reading struct {
	// lost has a verdict for each view's ID.
	lost map[string]bool
	// altered has a failure for each view that is lost because of its table's definition.
	altered precondition.Failures
	// wrongViews has, by name, what stands where an analysts' view should.
	wrongViews map[string]described
}

// verdicts keeps the last reading. The consumer asks each second, and a reading grows with the number of tables, so a
// slow one stands for ten times as long as it took.
type verdicts struct {
	mu    sync.Mutex
	last  reading
	until time.Time
}

func (v *verdicts) get() (last reading, stands bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.last, time.Now().Before(v.until)
}

// slowReading is the least time for which a reading's verdicts are used again.
const slowReading = 250 * time.Millisecond

// manyViews is the number up to which a slow reading is put down to the server's load, and so is repeated each time.
const manyViews = 50

// setLost sets the flag of the views whose data is lost.
func (t *Target) setLost(ctx context.Context, views []sink.View) error {
	found, err := t.judgeIfDue(ctx, views)
	for i := range views {
		views[i].Lost = found.lost[views[i].ID()]
	}
	return err
}

// judgeIfDue gives the last reading if that still stands and covers the views, and otherwise makes one.
func (t *Target) judgeIfDue(ctx context.Context, views []sink.View) (reading, error) {
	last, stands := t.verdicts.get()
	unjudged := func(view sink.View) bool { _, judged := last.lost[view.ID()]; return !judged }
	if stands && !slices.ContainsFunc(views, unjudged) {
		return last, nil
	}
	return t.judge(ctx, views)
}

// judge makes a reading and keeps it.
func (t *Target) judge(ctx context.Context, views []sink.View) (reading, error) {
	started := time.Now()
	found, err := t.findLost(ctx, views)
	if err != nil {
		return found, err
	}
	t.verdicts.mu.Lock()
	defer t.verdicts.mu.Unlock()
	t.verdicts.last, t.verdicts.until = found, time.Time{}
	if took := time.Since(started); took > slowReading && len(views) > manyViews {
		t.verdicts.until = time.Now().Add(10 * took)
	}
	return found, nil
}

// findLost makes a reading. A replica may only be behind, so it catches up before it condemns a view.
func (t *Target) findLost(ctx context.Context, views []sink.View) (reading, error) {
	found, err := t.readTables(ctx, views)
	suspects := lists.Filter(views, func(view sink.View) bool { return found.lost[view.ID()] })
	if err != nil || !t.config.Replicated || len(suspects) == 0 {
		return found, err
	}
	for _, view := range suspects {
		if err := t.syncReplica(ctx, storageName(view)); err != nil && codeOf(err) != proto.ErrUnknownTable {
			return reading{}, err
		}
	}
	return t.readTables(ctx, views)
}

// readTables tries again if a table is dropped between the listing and the reading of its marker.
func (t *Target) readTables(ctx context.Context, views []sink.View) (found reading, err error) {
	for range 3 {
		if found, err = t.readTablesOnce(ctx, views); codeOf(err) != proto.ErrUnknownTable {
			break
		}
	}
	return found, err
}

func (t *Target) readTablesOnce(ctx context.Context, views []sink.View) (found reading, err error) {
	listed, err := t.readCatalog(ctx)
	if err != nil {
		return found, err
	}
	found.lost = map[string]bool{}
	var queries, intact []string
	for _, view := range views {
		name := storageName(view)
		table := listed.private[name]
		harm := table.harm()
		found.altered.Add(precondition.AnalyticsTable, harm != "", t.table(name)+" was altered by hand: "+harm,
			"a process with the analytics role makes it again and fills it, and `shardstream setup` makes it too")
		found.lost[view.ID()] = view.Marked || table.sortKey == "" || harm != ""
		if view.Marked && hasMarkerColumn(table.sortKey) && harm == "" {
			queries = append(queries, markersSQL(literal(name), partNumberSQL, t.table(name)))
		}
	}
	if len(queries) > 0 {
		err = t.one(ctx, t.intactSQL(strings.Join(queries, " UNION ALL ")), &intact)
	}
	for _, id := range intact {
		found.lost[id] = false
	}
	found.wrongViews = t.wrongViews(views, found.lost, listed)
	return found, err
}

// requireBookkeeping fails if any of the private database's own tables is gone.
func (t *Target) requireBookkeeping(ctx context.Context) error {
	keys, err := t.sortKeys(ctx)
	for _, object := range t.bookkeepingObjects() {
		if _, exists := keys[object.name]; err == nil && !exists {
			return fmt.Errorf("ClickHouse has no table %s: %w", t.table(object.name), pg.ErrNotSetUp)
		}
	}
	return err
}

// requireNoRestore fails while the server restores a backup into the private database.
func (t *Target) requireNoRestore(ctx context.Context) error {
	var restoring uint64
	err := t.one(ctx, "SELECT count() FROM system.processes WHERE startsWith(upper(trimLeft(query)), 'RESTORE') AND "+
		"position(query, "+literal(t.private)+") > 0", &restoring)
	if restoring > 0 {
		return pg.ErrRestoring
	}
	return err
}

// dropUnrecorded gives the steps that remove the storage tables whose records are gone. comments is by table.
func (t *Target) dropUnrecorded(ctx context.Context, comments map[string]string) (steps []managed.Step, err error) {
	views, err := t.readViews(ctx, "")
	if err != nil {
		return nil, err
	}
	recorded := lists.Set(lists.Map(views, storageName))
	for _, name := range lists.Keys(comments) {
		if strings.HasPrefix(comments[name], storageComment) && !recorded[name] {
			steps = append(steps, t.dropTable(name))
		}
	}
	return steps, nil
}
