package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

// writer inserts one view's blocks.
type writer struct {
	*Target
	layout *layout
	// serving is false for a generation that nobody reads yet.
	serving  bool
	rejected *letters
}

func (t *Target) writePack(ctx context.Context, p *pack) error {
	for _, b := range p.blocks {
		w := &writer{Target: t, layout: b.layout, serving: p.view.Serving, rejected: &p.rejected}
		if err := w.write(ctx, b); err != nil {
			return err
		}
		b.report()
	}
	return nil
}

// write stores a block in one insert, and a tombstone in place of each entry that is rejected.
// The server does not say which one it cannot take, so then the block is halved until that one is alone.
func (w *writer) write(ctx context.Context, b *block) error {
	if b.rows() == 0 {
		return nil
	}
	rows := fmt.Sprintf("SELECT c0, c1, c2, c3, c4, %s FROM batch WHERE %s",
		list(w.layout.columns, w.sent), w.aboveFloor(w.layout.view))
	err := w.store(ctx, b, rows)
	code := codeOf(err)
	placeless := slices.Contains(expressionFailures, code) && w.keyFails(ctx, b)
	switch {
	case !placeless && code != errViolatedConstraint:
		return err
	case b.rows() > 1 && !b.folded:
		return w.write(ctx, b.fold()) // or each version of a row would be tracked down in turn
	case b.rows() > 1:
		if err := w.write(ctx, b.pick(func(row int) bool { return row < b.rows()/2 })); err != nil {
			return err
		}
		return w.write(ctx, b.pick(func(row int) bool { return row >= b.rows()/2 }))
	case b.deleted.data[0] == 0:
		w.rejected.addEntry(b, fmt.Sprintf("ClickHouse rejects the row with %s: correct the row, or the table's order_by, partition_by or constraint", code))
		b.entomb()
		return w.write(ctx, b)
	case placeless:
		return w.store(ctx, b) // no row can be in a place that cannot be computed, but it may have left one that can
	}
	return fmt.Errorf("a constraint on %s rejects tombstones, so drop it: %w", w.table(storageName(w.layout.view)), err)
}

// expressionFailures are what a key's expression gives for a value that it cannot take.
var expressionFailures = []proto.Error{
	proto.ErrCannotParseText, proto.ErrCannotParseInputAssertionFailed, proto.ErrCannotParseDate, proto.ErrCannotParseDatetime,
	proto.ErrCannotParseNumber, proto.ErrCannotParseUUID, proto.ErrArgumentOutOfBound, proto.ErrCannotConvertType, proto.ErrIllegalDivision,
	proto.ErrValueIsOutOfRangeOfDataType, proto.ErrCannotInsertNullInOrdinaryColumn, proto.ErrDecimalOverflow,
}

// keyFails tells a failure of order_by or partition_by from one of anything else attached to the table,
// for which no row may be given up.
func (w *writer) keyFails(ctx context.Context, b *block) bool {
	l := w.layout
	expressions, _ := l.spec.keyExpressions(namesOf(l.columns))
	expressions = append(expressions, "0")
	columns := list(l.columns, func(c column) string { return "_sent." + w.sent(c) + " AS " + c.sql() })
	query := fmt.Sprintf("SELECT uniq(%s) FROM (SELECT %s FROM batch AS _sent)", strings.Join(expressions, ", "), columns)
	err := w.each(ctx, query, []any{new(uint64)}, func() error { return nil }, b.table())
	return slices.Contains(expressionFailures, codeOf(err))
}

// store inserts what the queries select from a block, and with it the tombstones of the rows that it displaces.
func (w *writer) store(ctx context.Context, b *block, queries ...string) error {
	l, table := w.layout, storageName(w.layout.view)
	if (w.serving && b.anyReloaded || b.anyKeyOnly) && len(l.placeColumns()) > 0 {
		if err := w.catchUp(ctx, table); err != nil {
			return err
		}
		queries = append(queries, w.displaced())
	}
	if len(queries) == 0 {
		return nil
	}
	return w.insert(ctx, fmt.Sprintf("INSERT INTO %s (%s, _deleted, %s) %s",
		w.table(table), stampNames, list(l.columns, column.sql), strings.Join(queries, " UNION ALL ")), b.table())
}

// sent is a column's name in the block.
func (w *writer) sent(c column) string { return fmt.Sprintf("c%d", firstValue+w.layout.index(c.name)) }

// displaced selects a tombstone for each other place that holds an older version of a reloaded row, in the table or the block.
// A backfill's sweep would remove those too, but until then analysts would count the row twice.
// After a change of a KeyOnly table nothing else would.
func (w *writer) displaced() string {
	l := w.layout
	identity := l.identityColumns()
	var same, moved []string
	for _, c := range identity {
		equal := "_old.%s = _new.%s"
		if c.typ.nullable {
			equal = "isNotDistinctFrom(_old.%s, _new.%s)"
		}
		same = append(same, fmt.Sprintf(equal, c.sql(), w.sent(c)))
	}
	for _, c := range l.placeColumns() {
		moved = append(moved, fmt.Sprintf("ifNull(_old.%[1]s != _new.%[2]s, isNull(_old.%[1]s) != isNull(_new.%[2]s))", c.sql(), w.sent(c)))
	}
	values := list(l.columns, func(c column) string {
		if c.key {
			return "_old." + c.sql()
		}
		return "defaultValueOfTypeName(" + literal(newVector(c.typ).typ.String()) + ")"
	})
	keys, reloaded := slices.Concat(identity, l.placeColumns()), "batch WHERE c5"
	stored := fmt.Sprintf("SELECT _version, %s FROM %s WHERE _deleted = 0 AND %s",
		list(keys, column.sql), w.table(storageName(l.view)), l.among(column.sql, w.sent, reloaded))
	sent := fmt.Sprintf("SELECT c0, %s FROM batch WHERE c4 = 0 AND %s",
		list(keys, w.sent), l.among(w.sent, w.sent, reloaded))
	return fmt.Sprintf(`SELECT _new.c0, _new.c1, _new.c2, _new.c3, 1, %s FROM (%s UNION ALL %s) AS _old
		JOIN (SELECT c0, c1, c2, c3, %s FROM batch WHERE c5 AND %s ORDER BY c0 DESC LIMIT 1 BY %s) AS _new ON %s WHERE _old._version < _new.c0 AND (%s)`,
		values, stored, sent, list(keys, w.sent), w.aboveFloor(l.view), list(identity, w.sent), strings.Join(same, " AND "), strings.Join(moved, " OR "))
}
