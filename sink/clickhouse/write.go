package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

// rejection is an entry that can never be stored.
type rejection struct {
	entry  entry
	reason string
}

// writer inserts one view's entries.
type writer struct {
	*Target
	layout *layout
	// serving is false for a generation that nobody reads yet.
	serving  bool
	rejected []rejection
}

// write stores entries in one insert, and a tombstone in place of each that is rejected.
// The server does not say which row it cannot take, so then the entries are halved until that one is alone.
func (w *writer) write(ctx context.Context, entries []entry) error {
	b := newBlock(w.layout, len(entries))
	for i := range entries {
		e := &entries[i]
		if c := b.add(e); c != nil && !e.deleted {
			w.reject(e, fmt.Sprintf("the value of column %q does not fit %s: correct it, or give the column another type in types and run `shardstream rebuild analytics`", c.name, c.typ))
			b.add(e) // refused again if it is the key that does not fit, and then nothing is stored under it
		}
	}
	if b.deleted.rows == 0 {
		return nil
	}
	err := w.insert(ctx, w.statement(b), b.table())
	code := codeOf(err)
	placeless := slices.Contains(expressionFailures, code) && w.keyFails(ctx, b)
	switch {
	case err == nil:
		b.report()
		return nil
	case !placeless && code != errViolatedConstraint:
		return err
	case len(entries) > 1:
		if err := w.write(ctx, entries[:len(entries)/2]); err != nil {
			return err
		}
		return w.write(ctx, entries[len(entries)/2:])
	case !entries[0].deleted:
		w.reject(&entries[0], fmt.Sprintf("ClickHouse rejects the row with %s: correct the row, or the table's order_by, partition_by or constraint", code))
		return w.write(ctx, entries)
	case placeless:
		return nil // no row can be stored in a place that cannot be computed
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
	l, expressions := w.layout, []string{"0"}
	for _, entry := range append([]string{l.spec.PartitionBy}, l.spec.OrderBy...) {
		if sql, _, err := translate(entry, l.names()); err == nil {
			expressions = append(expressions, sql)
		}
	}
	columns := list(l.columns, func(c column) string { return "_sent." + w.sent(c) + " AS " + c.sql() })
	query := fmt.Sprintf("SELECT uniq(%s) FROM (SELECT %s FROM batch AS _sent)", strings.Join(expressions, ", "), columns)
	err := w.each(ctx, query, []any{new(uint64)}, func() error { return nil }, b.table())
	return slices.Contains(expressionFailures, codeOf(err))
}

func (w *writer) reject(e *entry, reason string) {
	w.rejected = append(w.rejected, rejection{*e, reason})
	e.deleted = true
}

func (w *writer) statement(b *block) string {
	l := w.layout
	values := list(l.columns, w.sent)
	statement := fmt.Sprintf("INSERT INTO %s (%s, _deleted, %s) SELECT c0, c1, c2, c3, c4, %s FROM batch WHERE %s",
		w.table(storageName(l.view)), stampNames, list(l.columns, column.sql), values, w.aboveFloor(l.view))
	if w.serving && b.anyReloaded && len(l.placeColumns()) > 0 {
		statement += " UNION ALL " + w.displaced()
	}
	return statement
}

// sent is a column's name in the block.
func (w *writer) sent(c column) string { return fmt.Sprintf("c%d", firstValue+w.layout.index(c.name)) }

// displaced selects a tombstone for each other place that holds an older version of a reloaded row.
// The backfill's sweep would remove those too, but until then analysts would count the row twice.
func (w *writer) displaced() string {
	l := w.layout
	identity := l.identityColumns()
	var same, moved []string
	for _, c := range identity {
		same = append(same, fmt.Sprintf("_old.%s = _new.%s", c.sql(), w.sent(c)))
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
	return fmt.Sprintf(`SELECT _new.c0, _new.c1, _new.c2, _new.c3, 1, %s
		FROM (SELECT _version, %s FROM %s WHERE _deleted = 0 AND (%s) IN (SELECT %s FROM batch WHERE c5)) AS _old
		JOIN (SELECT * FROM batch WHERE c5 AND %s) AS _new ON %s WHERE _old._version < _new.c0 AND (%s)`,
		values, list(append(identity, l.placeColumns()...), column.sql), w.table(storageName(l.view)),
		list(identity, column.sql), list(identity, w.sent), w.aboveFloor(l.view), strings.Join(same, " AND "), strings.Join(moved, " OR "))
}
