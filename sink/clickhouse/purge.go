package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// A purge erases old versions of rows, and then tombstones.
//
// Only its tombstone keeps a deleted row from coming back when an older version is inserted late, so a tombstone may be
// removed only once that cannot happen. For this each view has a floor in each Kafka partition: an offset below which
// it has been given every change and sweep. Every insert filters out the versions below the floor, whether they come
// from a replay or from a writer that was suspended for days.
//
// A purge raises the floors, waits for the inserts that may have read the old ones, merges away the replaced versions,
// and only then deletes the tombstones below the floors.

const (
	purgeTimeout = 24 * time.Hour
	// purgeRecheck bounds the wait before a view that is new, or whose purge failed, is looked at.
	purgeRecheck = time.Minute
)

var lastPurge = telemetry.Gauge("analytics_purged_timestamp_seconds",
	"When the last finished purge of a table's serving generation began.", "table")

var purgeFailures = telemetry.Counter("analytics_purge_failures_total",
	"Failed attempts to purge, or to find out whether a purge is due.")

// aboveFloor is the condition, on a block's version (c0) and partition (c1), that every insert of changes must have.
func (t *Target) aboveFloor(view sink.View) string {
	floors := fmt.Sprintf("(SELECT maxMap([partition], [floor]) FROM %s WHERE view = %s)",
		t.table(floorsTable), literal(view.ID()))
	return fmt.Sprintf("c0 >= tupleElement(%[1]s, 2)[indexOf(tupleElement(%[1]s, 1), c1)]", floors)
}

// Maintain purges each view whose last purge was purge_every ago.
// The time of the last purge is in ClickHouse, so a restart does not put off the next.
func (t *Target) Maintain(ctx context.Context) (again time.Duration, err error) {
	if err = t.purgeDue(ctx); err != nil && ctx.Err() == nil {
		purgeFailures.WithLabelValues().Inc()
	}
	return min(t.config.PurgeEvery/4, purgeRecheck), err
}

func (t *Target) purgeDue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	views, err := t.Views(ctx)
	if err != nil {
		return err
	}
	var last map[string]time.Time
	var now time.Time
	query := "SELECT mapFromArrays(groupArray(view), groupArray(started)), now64(3) FROM " +
		t.table(purgesTable) + " FINAL"
	if err := t.one(ctx, query, &last, &now); err != nil {
		return err
	}
	var due []sink.View
	for _, view := range views {
		previous, purged := last[view.ID()]
		if purged {
			reportPurge(view, previous)
		}
		if !purged || now.Sub(previous) >= t.config.PurgeEvery {
			due = append(due, view)
		}
	}
	if len(due) == 0 {
		return nil
	}
	return t.purge(ctx, now, due...)
}

func reportPurge(view sink.View, started time.Time) {
	if view.Serving {
		lastPurge.WithLabelValues(view.Table).Set(float64(started.Unix()))
	}
}

// purge raises the floors and waits for inserts once for all the views. If one view fails, the others are still purged.
func (t *Target) purge(ctx context.Context, started time.Time, views ...sink.View) error {
	floors, err := t.raiseFloors(ctx, views)
	if err != nil {
		return err
	}
	if err := t.awaitRunningInserts(ctx); err != nil {
		return err
	}
	for _, view := range views {
		if failure := t.purgeView(ctx, started, view, floors[view.ID()]); failure != nil {
			err = errors.Join(err, fmt.Errorf("purge table %s: %w", view.Table, failure))
		}
	}
	return err
}

func (t *Target) purgeView(ctx context.Context, started time.Time, view sink.View, floors bounds) error {
	if err := t.purgeTable(ctx, storageName(view), "true", floors); err != nil {
		return err
	}
	if err := t.purgeTable(ctx, deadLettersTable, "view = "+literal(view.ID()), floors); err != nil {
		return err
	}
	err := t.insert(ctx, fmt.Sprintf("INSERT INTO %s (view, started) SELECT %s, fromUnixTimestamp64Milli(%d)",
		t.table(purgesTable), literal(view.ID()), started.UnixMilli()))
	if err == nil {
		reportPurge(view, started)
	}
	return err
}

// raiseFloors gives the new floors by view ID.
func (t *Target) raiseFloors(ctx context.Context, views []sink.View) (map[string]bounds, error) {
	checkpoints, err := managed.ReadCheckpoints(ctx, t)
	if err != nil {
		return nil, err
	}
	floors, ids, partitions, offsets := map[string]bounds{}, stringVector(), int64Vector(), int64Vector()
	for _, view := range views {
		floors[view.ID()] = floorsOf(view, checkpoints)
		for partition, floor := range floors[view.ID()] {
			addString(ids, view.ID())
			partitions.addInt(int64(partition))
			offsets.addInt(floor)
		}
	}
	if ids.rows == 0 {
		return nil, nil
	}
	statement := "INSERT INTO " + t.table(floorsTable) + " (view, partition, floor) SELECT * FROM batch"
	err = t.insert(ctx, statement, external("batch", ids, partitions, offsets))
	if err != nil || !t.config.Replicated {
		return floors, err
	}
	return floors, t.syncAllReplicas(ctx, floorsTable)
}

func floorsOf(view sink.View, checkpoints checkpoint.Set) bounds {
	floors, id := bounds{}, view.ID()
	for partition, ledger := range checkpoints {
		// If the checkpoint does not list the view, its offsets may be those of an earlier topic.
		if view.Frozen || !slices.Contains(ledger.Views, id) {
			continue
		}
		floors[partition] = ledger.Next - ledger.Rewind
		for _, state := range ledger.Sources {
			for _, open := range state.Open {
				// This open backfill's sweep will write tombstones at its offset, possibly after the purge's merge.
				// They must not be deleted before another merge has removed the versions that they hide.
				if slices.Contains(open.Views, id) {
					floors[partition] = min(floors[partition], open.Offset)
				}
			}
		}
	}
	return floors
}

// awaitRunningInserts waits until the inserts that are running now have ended. The server reads the floors only after
// it has received all of an insert's rows, so a stalled client cannot keep using an old floor.
func (t *Target) awaitRunningInserts(ctx context.Context) error {
	processes := "system.processes"
	if t.config.Cluster != "" {
		processes = "clusterAllReplicas(" + literal(t.config.Cluster) + ", system.processes)"
	}
	query := fmt.Sprintf("SELECT groupArray(query_id) FROM %s WHERE startsWith(query, %s)",
		processes, literal("INSERT INTO "+identifier(t.private)+"."))
	var awaited []string
	if err := t.one(ctx, query, &awaited); err != nil || len(awaited) == 0 {
		return err
	}
	query += " AND query_id IN (" + list(awaited, literal) + ")"
	return retry.Poll(ctx, 50*time.Millisecond, func() (bool, error) {
		err := t.one(ctx, query, &awaited)
		return len(awaited) == 0, err
	})
}

func (t *Target) purgeTable(ctx context.Context, table, filter string, floors bounds) error {
	if err := t.syncReplica(ctx, table); err != nil {
		return err
	}
	// A merge that the server skips must be an error. The old versions would still be there, and would become visible
	// when their tombstones are deleted.
	err := t.exec(ctx, "OPTIMIZE TABLE "+t.table(table)+
		" FINAL SETTINGS optimize_throw_if_noop = 1, optimize_skip_merged_partitions = 1, alter_sync = 2")
	if err != nil || len(floors) == 0 {
		return err
	}
	return t.deleteRows(ctx, table, fmt.Sprintf("_deleted = 1 AND _version < %s AND %s", floors.sql(), filter))
}

// deleteRows rewrites the parts that hold such rows, if any does, and waits for that.
func (t *Target) deleteRows(ctx context.Context, table, condition string) error {
	var found uint8
	query := "SELECT 1 FROM " + t.table(table) + " WHERE " + condition + " LIMIT 1"
	if err := t.one(ctx, query, &found); err != nil || found == 0 {
		return err
	}
	return t.exec(ctx, "ALTER TABLE "+t.table(table)+" DELETE WHERE "+condition+" SETTINGS mutations_sync = 2")
}
