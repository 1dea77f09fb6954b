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
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// intactSQL selects the IDs of the views whose markers hold. rows is a query for the markers of some tables, as
// markersSQL makes it.
func (t *Target) intactSQL(rows string) string {
	return fmt.Sprintf(`SELECT groupArray(id) FROM (
    SELECT anyIf(_key, _marker = %[1]d) AS id FROM (%[3]s) GROUP BY storage
    HAVING countIf(_marker = %[2]d) > 0 AND minIf(number, _marker = %[2]d) <= maxIf(_version, _marker = %[1]d)
      AND (storage, anyIf(_source, _marker = %[1]d)) IN (
        SELECT name, %[4]s FROM system.tables WHERE database = %[5]s))`,
		stampRow, anchorRow, rows, t.uuidSQL(), literal(t.private))
}

// markersSQL takes the SQL for the name of each row's table, for the number of its part, and for the rows.
func markersSQL(name, number, from string) string {
	return fmt.Sprintf("SELECT toString(%s) AS storage, %s AS number, _marker, _version, _key, "+
		"toString(_source) AS _source FROM %s WHERE _marker > 0", name, number, from)
}

// verdicts are what the last reading of the markers found. The consumer asks each second, and the reading grows with
// the number of tables, so a slow one stands for ten times as long as it took.
type verdicts struct {
	mu    sync.Mutex
	lost  map[string]bool
	until time.Time
}

// slowReading is the least time for which a reading's verdicts are used again.
const slowReading = 250 * time.Millisecond

// setLost sets the flag of the views whose data is lost.
func (t *Target) setLost(ctx context.Context, views []sink.View) error {
	t.verdicts.mu.Lock()
	lost, until := t.verdicts.lost, t.verdicts.until
	t.verdicts.mu.Unlock()
	unjudged := func(view sink.View) bool { _, judged := lost[view.ID()]; return !judged }
	if time.Now().After(until) || slices.ContainsFunc(views, unjudged) {
		started := time.Now()
		var err error
		if lost, err = t.findLost(ctx, views); err != nil {
			return err
		}
		if took := time.Since(started); took > slowReading && len(views) > manyViews {
			t.verdicts.mu.Lock()
			t.verdicts.lost, t.verdicts.until = lost, time.Now().Add(10*took)
			t.verdicts.mu.Unlock()
		}
	}
	for i := range views {
		views[i].Lost = lost[views[i].ID()]
	}
	return nil
}

// manyViews is the number up to which a slow reading is put down to the server's load, and so is repeated each time.
const manyViews = 50

// findLost gives a verdict for each view's ID. A replica may only be behind, so it catches up before it condemns one.
func (t *Target) findLost(ctx context.Context, views []sink.View) (map[string]bool, error) {
	lost, err := t.readMarkers(ctx, views)
	suspects := lists.Filter(views, func(view sink.View) bool { return lost[view.ID()] })
	if err != nil || !t.config.Replicated || len(suspects) == 0 {
		return lost, err
	}
	for _, view := range suspects {
		if err := t.syncReplica(ctx, storageName(view)); err != nil && codeOf(err) != proto.ErrUnknownTable {
			return nil, err
		}
	}
	return t.readMarkers(ctx, views)
}

func (t *Target) readMarkers(ctx context.Context, views []sink.View) (lost map[string]bool, err error) {
	for range 3 {
		var keys map[string]string
		if keys, err = t.sortKeys(ctx); err != nil {
			return nil, err
		}
		lost = map[string]bool{}
		var queries, intact []string
		for _, view := range views {
			name := storageName(view)
			lost[view.ID()] = view.Marked || keys[name] == ""
			if view.Marked && hasMarkerColumn(keys[name]) {
				queries = append(queries, markersSQL(literal(name), partNumberSQL, t.table(name)))
			}
		}
		if len(queries) > 0 {
			err = t.one(ctx, t.intactSQL(strings.Join(queries, " UNION ALL ")), &intact)
		}
		for _, id := range intact {
			lost[id] = false
		}
		if codeOf(err) != proto.ErrUnknownTable { // or a table was dropped after the listing
			break
		}
	}
	return lost, err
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
