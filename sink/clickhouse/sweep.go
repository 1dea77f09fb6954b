package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// bounds holds a version for some partitions.
type bounds map[int]int64

// sql gives the bound of a stored row's partition, or 0.
func (b bounds) sql() string {
	partitions := slices.Sorted(maps.Keys(b))
	versions := list(partitions, func(p int) string { return strconv.FormatInt(b[p], 10) })
	return fmt.Sprintf("transform(_partition, [%s]::Array(UInt32), [%s]::Array(UInt64), toUInt64(0))", list(partitions, strconv.Itoa), versions)
}

// sweeps is any number of them as one pass over a table.
type sweeps struct {
	// below gives, for a stored row, the highest bound of the sweeps that cover it, or 0.
	below string
	keys  []*ext.Table
}

func mergeSweeps(all []sink.Sweep) sweeps {
	var merged sweeps
	var conditions []string
	var boundsOf []bounds
	scopes := map[string]int{}
	for _, sweep := range all {
		scope := string(schema.JoinKey(nil, append([]string{sweep.Source}, sweep.Keys...)...))
		at, known := scopes[scope]
		if !known {
			at, scopes[scope] = len(conditions), len(conditions)
			conditions, boundsOf = append(conditions, merged.condition(sweep)), append(boundsOf, bounds{})
		}
		boundsOf[at][sweep.Partition] = max(boundsOf[at][sweep.Partition], sweep.Below)
	}
	terms := []string{"toUInt64(0)"}
	for i, condition := range conditions {
		terms = append(terms, fmt.Sprintf("if(%s, %s, 0)", condition, boundsOf[i].sql()))
	}
	merged.below = "greatest(" + strings.Join(terms, ", ") + ")"
	return merged
}

func (s *sweeps) condition(sweep sink.Sweep) string {
	condition := "true"
	if sweep.Source != "" {
		condition = "_source = " + literal(sweep.Source)
	}
	if len(sweep.Keys) == 0 {
		return condition
	}
	keys := stringVector()
	for _, key := range sweep.Keys {
		addString(keys, key)
	}
	name := "_keys" + strconv.Itoa(len(s.keys))
	s.keys = append(s.keys, external(name, keys))
	return condition + " AND _key IN (SELECT c0 FROM " + name + ")"
}

// sweep has the server write the tombstones. Each takes its sweep's bound as its version,
// which is above that of any change that the sweep undoes, and below that of any that follows it.
func (t *Target) sweep(ctx context.Context, s sweeps, table, keyColumns, filter string) error {
	if err := t.catchUp(ctx, table); err != nil {
		return err
	}
	return t.insert(ctx, fmt.Sprintf(`INSERT INTO %[1]s (%[2]s, _deleted, %[3]s)
		SELECT %[4]s AS _below, _partition, _source, _key, 1, %[3]s FROM %[1]s FINAL WHERE _deleted = 0 AND _version < _below AND %[5]s`,
		t.table(table), stampNames, keyColumns, s.below, filter), s.keys...)
}
