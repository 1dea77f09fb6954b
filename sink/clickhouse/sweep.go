package clickhouse

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// bounds maps Kafka partitions to versions.
type bounds map[int]int64

// sql gives the bound of a stored row's partition, or 0.
func (b bounds) sql() string {
	partitions := lists.Keys(b)
	versions := list(partitions, func(p int) string { return strconv.FormatInt(b[p], 10) })
	return fmt.Sprintf("transform(_partition, [%s]::Array(UInt32), [%s]::Array(UInt64), toUInt64(0))",
		list(partitions, strconv.Itoa), versions)
}

// sweeps is the SQL that applies any number of sweeps in one pass over a table.
type sweeps struct {
	// below is an expression that gives the highest bound among the sweeps that cover a stored row, or 0. keys are the
	// external tables that it reads.
	below string
	keys  []*ext.Table
}

func mergeSweeps(all []sink.Sweep) sweeps {
	var merged sweeps
	terms := []string{"toUInt64(0)"}
	for _, m := range managed.MergeSweeps(all) {
		covered := fmt.Sprint("_partition < ", m.Partitions)
		if m.Source != "" {
			covered += " AND _source = " + literal(m.Source)
		}
		versions := list(m.Below, func(version int64) string { return strconv.FormatInt(version, 10) })
		terms = append(terms, fmt.Sprintf(
			"if(%s, transform(toInt64(%s + _partition), range(%d)::Array(Int64), [%s]::Array(UInt64), toUInt64(0)), 0)",
			covered, merged.start(m.Starts), len(m.Below), versions))
	}
	merged.below = "greatest(" + strings.Join(terms, ", ") + ")"
	return merged
}

// start gives the SQL that looks up a stored row's key in managed.MergedSweep.Starts. The map is sent as an external
// table, since it can be too large for a statement.
func (s *sweeps) start(starts map[string]int) string {
	if len(starts) == 0 {
		return "0"
	}
	keys, values := stringVector(), int64Vector()
	for key, start := range starts {
		addString(keys, key)
		values.addInt(int64(start))
	}
	name := "_keys" + strconv.Itoa(len(s.keys))
	s.keys = append(s.keys, external(name, keys, values))
	pairs := "assumeNotNull((SELECT (groupArray(c0), groupArray(c1)) FROM " + name + "))"
	return fmt.Sprintf("transform(_key, tupleElement(%[1]s, 1), tupleElement(%[1]s, 2), toInt64(0))", pairs)
}

// sweep has the server select the covered rows and insert their tombstones. A tombstone's version is its sweep's bound,
// which is above every change that the sweep removes, and below every change that follows the sweep.
func (t *Target) sweep(ctx context.Context, s sweeps, table, keyColumns, filter string) error {
	if err := t.syncReplica(ctx, table); err != nil {
		return err
	}
	return t.insert(ctx, fmt.Sprintf(`INSERT INTO %[1]s (%[2]s, _deleted, %[3]s)
		SELECT %[4]s AS _below, _partition, _source, _key, 1, %[3]s FROM %[1]s FINAL
		WHERE _deleted = 0 AND _version < _below AND %[5]s`,
		t.table(table), originColumns, keyColumns, s.below, filter), s.keys...)
}
