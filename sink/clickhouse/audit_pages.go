package clickhouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink/managed"
)

// bound is the value of one expression of the sort key.
type bound struct {
	Type string `json:"type"`
	// Hex is the value's text, in hexadecimal because a String need not be UTF-8.
	Hex  string `json:"hex"`
	Null bool   `json:"null,omitempty"`
}

// Page reads a range of the sort key, which the table's index serves. Its cursor is the range's last key. That is found
// without FINAL, since only then does the server stop reading at the limit.
func (a *auditor) Page(
	ctx context.Context, after string, limit int, visit func(managed.Item, string),
) (next string, err error) {
	expressions, condition := a.storage.sortKey(), "true"
	var from []bound
	if json.Unmarshal([]byte(after), &from) == nil && len(from) == len(expressions) {
		condition = beyond(expressions, from)
	}
	to, into := make([]bound, len(expressions)), []any{}
	for i := range to {
		into = append(into, &to[i].Type, &to[i].Hex, &to[i].Null)
	}
	selected := list(expressions, func(e string) string {
		return fmt.Sprintf(
			"toTypeName(%[1]s), CAST(ifNull(hex(toString(%[1]s)), ''), 'String'), toBool(isNull(%[1]s))", e)
	})
	err = a.one(ctx, fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT 1 OFFSET %d",
		selected, a.table(storageName(a.storage.view)), condition, strings.Join(expressions, ", "), limit-1), into...)
	switch {
	case err != nil:
		return "", err
	case slices.Equal(from, to):
		return "", errors.New("its sort key has a value that ClickHouse does not read back as it prints it: " +
			"give the times in order_by a zone, and run `shardstream rebuild analytics`")
	case to[0].Type != "":
		encoded, _ := json.Marshal(to) // strings and booleans cannot fail
		next, condition = string(encoded), condition+" AND NOT "+beyond(expressions, to)
	}
	return next, a.read(ctx, condition, func(item managed.Item, source string) error {
		visit(item, source)
		return nil
	})
}

// sortKey lists the expressions of the table's ORDER BY. See tablePlan.chooseKeys.
func (st *storageTable) sortKey() []string {
	chosen, _ := (&spec{OrderBy: st.spec.OrderBy}).keyExpressions(namesOf(st.columns))
	return lists.AppendNew(nil, append(chosen, lists.Map(st.keyColumns(), column.sql)...)...)
}

// beyond is the condition that a row sorts after a key. It is never NULL. It is spelled out because the index does not
// serve a comparison of tuples, which would also be wrong for NaN and NULL. Those sort last, in that order.
func beyond(expressions []string, key []bound) string {
	if len(key) == 0 {
		return "false"
	}
	e, b, rest := "("+expressions[0]+")", key[0], beyond(expressions[1:], key[1:])
	typ := b.Type
	if inner, ok := strings.CutPrefix(typ, "LowCardinality("); ok {
		typ = strings.TrimSuffix(inner, ")")
	}
	value := fmt.Sprintf("CAST(unhex(%s), %s)", literal(b.Hex), literal(typ))
	greater, equal := e+" > "+value, e+" = "+value
	float := strings.HasPrefix(strings.TrimPrefix(typ, "Nullable("), "Float")
	switch {
	case b.Null:
		return fmt.Sprintf("(isNull%s AND %s)", e, rest)
	case float && b.Hex == fmt.Sprintf("%X", "nan"):
		greater, equal = "false", "isNaN"+e
	case float:
		greater += " OR isNaN" + e
	}
	if strings.HasPrefix(typ, "Nullable(") {
		greater = "isNull" + e + " OR " + greater
	}
	return fmt.Sprintf("(%s OR %s AND %s)", greater, equal, rest)
}
