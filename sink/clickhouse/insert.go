package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/shardstream/shardstream/internal/lists"
)

// insert stores the pack's blocks. The rows that the server rejects join the pack's dead letters.
func (p *pack) insert(ctx context.Context) error {
	for _, b := range p.blocks {
		if err := p.write(ctx, b); err != nil {
			return err
		}
		b.report()
	}
	return nil
}

// write stores a block in one insert. If the server rejects it because of a row, the error does not say which, so the
// block is halved until that entry is alone. The entry then becomes a dead letter and a tombstone.
func (p *pack) write(ctx context.Context, b *block) error {
	if b.rows() == 0 {
		return nil
	}
	rows := fmt.Sprintf("SELECT c0, c1, c2, c3, c4, %s FROM batch WHERE %s",
		list(b.storage.columns, b.storage.sentName), p.target.aboveFloor(p.view))
	err := p.store(ctx, b, rows)
	code := codeOf(err)
	badKey := slices.Contains(expressionFailures, code) && p.target.keyFails(ctx, b)
	switch {
	case !badKey && code != errViolatedConstraint:
		return err
	case b.rows() > 1 && !b.folded:
		return p.write(ctx, b.fold()) // or each version of a row would be tracked down in turn
	case b.rows() > 1:
		if err := p.write(ctx, b.pick(func(row int) bool { return row < b.rows()/2 })); err != nil {
			return err
		}
		return p.write(ctx, b.pick(func(row int) bool { return row >= b.rows()/2 }))
	case b.deleted.data[0] == 0:
		p.rejected.addEntry(b, fmt.Sprintf("ClickHouse rejects the row with %s: "+
			"correct the row, or the table's order_by, partition_by or constraint", code))
		b.makeTombstone()
		return p.write(ctx, b)
	case badKey:
		// Nothing is stored under a sort key that cannot be computed, but the row may still be under an older one.
		return p.store(ctx, b)
	}
	return fmt.Errorf("a constraint on %s rejects tombstones, so drop it: %w", p.target.table(storageName(p.view)), err)
}

// expressionFailures are what a key's expression gives for a value that it cannot take.
var expressionFailures = []proto.Error{
	proto.ErrCannotParseText,
	proto.ErrCannotParseInputAssertionFailed,
	proto.ErrCannotParseDate,
	proto.ErrCannotParseDatetime,
	proto.ErrCannotParseNumber,
	proto.ErrCannotParseUUID,
	proto.ErrArgumentOutOfBound,
	proto.ErrCannotConvertType,
	proto.ErrIllegalDivision,
	proto.ErrValueIsOutOfRangeOfDataType,
	proto.ErrCannotInsertNullInOrdinaryColumn,
	proto.ErrDecimalOverflow,
}

// keyFails tells whether order_by or partition_by cannot be computed for some entry. The same errors can come from
// other things that users attach to the table, and those must not turn rows into dead letters.
func (t *Target) keyFails(ctx context.Context, b *block) bool {
	st := b.storage
	expressions, _ := st.spec.keyExpressions(namesOf(st.columns))
	expressions = append(expressions, "0")
	columns := list(st.columns, func(c column) string { return "_sent." + st.sentName(c) + " AS " + c.sql() })
	query := fmt.Sprintf("SELECT uniq(%s) FROM (SELECT %s FROM batch AS _sent)",
		strings.Join(expressions, ", "), columns)
	err := t.each(ctx, query, []any{new(uint64)}, func() error { return nil }, b.table())
	return slices.Contains(expressionFailures, codeOf(err))
}

// store inserts what the queries select from a block. The same statement inserts the tombstones that displaced selects,
// if any are needed.
func (p *pack) store(ctx context.Context, b *block, queries ...string) error {
	t, st, table := p.target, b.storage, storageName(p.view)
	if (p.view.Serving && b.anyReloaded || b.anyKeyOnly) && len(st.mutableKeyColumns()) > 0 {
		if err := t.syncReplica(ctx, table); err != nil {
			return err
		}
		queries = append(queries, t.displaced(st))
	}
	if len(queries) == 0 {
		return nil
	}
	return t.insert(ctx, fmt.Sprintf("INSERT INTO %s (%s, _deleted, %s) %s",
		t.table(table), originColumns, list(st.columns, column.sql), strings.Join(queries, " UNION ALL ")), b.table())
}

// sentName is a column's name in the external table that a block is sent as.
func (st *storageTable) sentName(c column) string {
	return fmt.Sprintf("c%d", firstValue+st.index(c.name))
}

// displaced selects a tombstone for each older version of a reloaded row that has a different sort key, whether that
// version is in the storage table or in the same block. A backfill's sweep would remove those too, but until then
// analysts would count the row twice. After a change of a KeyOnly table, nothing else would remove them.
func (t *Target) displaced(st *storageTable) string {
	identity := st.identityColumns()
	same := lists.Map(identity, func(c column) string {
		if c.typ.nullable {
			return fmt.Sprintf("isNotDistinctFrom(_old.%s, _new.%s)", c.sql(), st.sentName(c))
		}
		return fmt.Sprintf("_old.%s = _new.%s", c.sql(), st.sentName(c))
	})
	moved := lists.Map(st.mutableKeyColumns(), func(c column) string {
		return fmt.Sprintf("ifNull(_old.%[1]s != _new.%[2]s, isNull(_old.%[1]s) != isNull(_new.%[2]s))",
			c.sql(), st.sentName(c))
	})
	values := list(st.columns, func(c column) string {
		if c.key {
			return "_old." + c.sql()
		}
		return "defaultValueOfTypeName(" + literal(newVector(c.typ).typ.String()) + ")"
	})
	keys, reloaded := st.keyColumns(), "batch WHERE c5"
	stored := fmt.Sprintf("SELECT _version, %s FROM %s WHERE _deleted = 0 AND %s",
		list(keys, column.sql), t.table(storageName(st.view)), st.among(column.sql, st.sentName, reloaded))
	inBlock := fmt.Sprintf("SELECT c0, %s FROM batch WHERE c4 = 0 AND %s",
		list(keys, st.sentName), st.among(st.sentName, st.sentName, reloaded))
	return fmt.Sprintf(`SELECT _new.c0, _new.c1, _new.c2, _new.c3, 1, %s FROM (%s UNION ALL %s) AS _old
		JOIN (SELECT c0, c1, c2, c3, %s FROM batch WHERE c5 AND %s ORDER BY c0 DESC LIMIT 1 BY %s) AS _new
		ON %s WHERE _old._version < _new.c0 AND (%s)`,
		values, stored, inBlock, list(keys, st.sentName), t.aboveFloor(st.view), list(identity, st.sentName),
		strings.Join(same, " AND "), strings.Join(moved, " OR "))
}
