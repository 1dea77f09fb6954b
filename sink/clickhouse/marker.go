package clickhouse

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// A storage table's marker is two tombstones. The column _marker ends the sort key and is 0 in all other rows, so
// neither can replace a row or be replaced by one. No sweep or purge covers their Kafka partition.
//
// The first is an anchor. The server numbers each insert, and a part's name has the lowest number among the inserts
// that were merged into it. So the number of the anchor's part can only fall, unless the anchor is inserted or attached
// again, as it is from a copy. The second row is a stamp: it holds that number, the view's ID and the table's UUID.
// The ID gives the name that the table must have.
const (
	markerColumn = "_marker"
	markerIndex  = "_markers _marker TYPE minmax GRANULARITY 8"

	anchorRow, stampRow = 1, 2
	markerPartition     = math.MaxUint32

	partNumberSQL = `toUInt64(splitByChar('_', _part)[2])`
)

var _ managed.Marker = (*Target)(nil)

// markerValues are tried in turn for the columns of the sort key, since order_by and partition_by may not take them.
var markerValues = []struct{ number, text string }{
	{"99", "99"}, {"1", "2100-01-01"}, {"0", "00000000-0000-0000-0000-000000000000"}, {"0", "0.0.0.0"}, {"0", ""},
}

// markerValue gives a column's value in the marker. Times are far ahead, where no TTL and no dropping of old partitions
// reaches them.
func markerValue(c column, number, text string) string {
	switch {
	case c.typ.isTemporal():
		text = "2100-01-01"
	case c.typ.kind == kindUUID:
		text = "ffffffff-ffff-ffff-ffff-ffffffffffff"
	case c.typ.kind == kindBool:
		text = "true"
	case c.typ.kind != kindString:
		text = number
	}
	return "CAST(" + literal(text) + ", " + literal(newVector(c.typ).typ.String()) + ")"
}

// Mark implements managed.Marker. It rewrites no row: only the index of the markers is built, in the background.
func (t *Target) Mark(view sink.View) []managed.Step {
	table := t.table(storageName(view)) + t.onCluster()
	extend := managed.Step{
		Text: "-- add the column " + markerColumn + " to the sort key of " + t.table(storageName(view)),
		Run: func(ctx context.Context) error {
			keys, err := t.sortKeys(ctx)
			key := keys[storageName(view)]
			if err != nil || hasMarkerColumn(key) {
				return err
			}
			return t.step(fmt.Sprintf(
				"ALTER TABLE %s ADD COLUMN %s UInt8, MODIFY ORDER BY (%s, %[2]s), ADD INDEX %[4]s",
				table, markerColumn, key, markerIndex)).Run(ctx)
		},
	}
	index := t.step("ALTER TABLE " + table + " MATERIALIZE INDEX _markers SETTINGS mutations_sync = 0")
	return []managed.Step{extend, index, t.markStep(view)}
}

func hasMarkerColumn(sortKey string) bool { return strings.HasSuffix(sortKey, ", "+markerColumn) }

// sortKeys has an entry for each table and view of the private database.
func (t *Target) sortKeys(ctx context.Context) (keys map[string]string, err error) {
	err = t.one(ctx, "SELECT mapFromArrays(groupArray(name), groupArray(sorting_key)) FROM system.tables "+
		"WHERE database = "+literal(t.private), &keys)
	return keys, err
}

func (t *Target) markStep(view sink.View) managed.Step {
	return managed.Step{
		Text: "-- insert the marker of " + t.table(storageName(view)),
		Run: func(ctx context.Context) error {
			st, err := t.readStorageTable(ctx, view)
			if err != nil {
				return err
			}
			if err := t.insertMarker(ctx, st); err != nil {
				return fmt.Errorf("insert the marker of %s: %w", view.Name, err)
			}
			return t.upgradeFreshness(ctx)
		},
	}
}

func (t *Target) insertMarker(ctx context.Context, st *storageTable) (err error) {
	name := storageName(st.view)
	columns := slices.DeleteFunc(slices.Clone(st.columns), func(c column) bool {
		return !c.key && (c.typ.array || !c.typ.isTemporal())
	})
	insert := fmt.Sprintf("INSERT INTO %s (%s, _deleted, _partition, %s, _version, _key, _source) SELECT ",
		t.table(name), list(columns, column.sql), markerColumn)
	for _, v := range markerValues {
		values := fmt.Sprintf("%s, 1, %d", list(columns, func(c column) string {
			return markerValue(c, v.number, v.text)
		}), uint32(markerPartition))
		err = t.insert(ctx, fmt.Sprintf("%s%s, %d, 0, '', ''", insert, values, anchorRow))
		if err == nil {
			return t.insert(ctx, fmt.Sprintf(`%s%s, %d, (SELECT min(%s) FROM %s WHERE %s = %d), %s,
				(SELECT %s FROM system.tables WHERE database = %s AND name = %s)`,
				insert, values, stampRow, partNumberSQL, t.table(name), markerColumn, anchorRow, literal(st.view.ID()),
				t.uuidSQL(), literal(t.private), literal(name)))
		}
		if codeOf(err) == 0 {
			return err
		}
	}
	return fmt.Errorf("%w: order_by and partition_by must take any value of their columns, as toInt32OrZero does", err)
}

// uuidSQL tells a row of system.tables from another table of the same name. Replicas each have their own UUID.
func (t *Target) uuidSQL() string {
	if t.config.Replicated {
		return "''"
	}
	return "toString(uuid)"
}

// Replace implements managed.Marker. The new storage table and record take the names of the lost ones.
func (t *Target) Replace(lost, view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	steps, err := t.Create(view, shapes)
	return append(steps, t.dropNotes(lost)...), err
}
