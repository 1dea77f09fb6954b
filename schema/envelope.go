package schema

import (
	"bytes"
	"errors"
	"strconv"
	"time"
)

// Op says what happened to a row.
type Op byte

const (
	Create Op = 'c'
	Update Op = 'u'
	Delete Op = 'd'
	// Read is a row as a backfill found it.
	Read Op = 'r'
)

// Origin is the transaction that a change belongs to, encoded once for all of its rows.
type Origin []byte

// Set describes another transaction, reusing the memory.
func (o *Origin) Set(source string, xid uint32, commit LSN, at time.Time) {
	b := AppendString(append((*o)[:0], `,"shard":`...), source)
	b = strconv.AppendUint(append(b, `,"txId":`...), uint64(xid), 10)
	b = strconv.AppendUint(append(b, `,"lsn":`...), uint64(commit), 10)
	b = strconv.AppendInt(append(b, `},"ts_ms":`...), at.UnixMilli(), 10)
	b = append(b, '}')
	*o = b
}

// AppendChange appends a record's value. A nil tuple is a row that does not exist.
func (t *Table) AppendChange(dst []byte, op Op, before, after Tuple, origin Origin) []byte {
	dst = t.AppendRow(append(dst, `{"before":`...), before)
	dst = t.AppendRow(append(dst, `,"after":`...), after)
	dst = append(append(dst, `,"op":"`...), byte(op))
	dst = append(append(dst, `","source":{"table":`...), t.quotedName...)
	return append(dst, origin...)
}

// AppendRow appends a tuple as a JSON object.
func (t *Table) AppendRow(dst []byte, tuple Tuple) []byte {
	if tuple == nil {
		return append(dst, "null"...)
	}
	for i := range t.Columns {
		c := &t.Columns[i]
		dst = c.Type.AppendJSON(append(dst, c.member...), tuple[i])
	}
	return append(dst, '}')
}

// ErrMalformed is a record that no release has written.
var ErrMalformed = errors.New("malformed record")

// DecodeChange splits a record's value into rows that share its memory.
// The rows that exist are cut from the start of space, which must have room for two.
func (t *Table) DecodeChange(value []byte, space Row) (op Op, before, after Row, err error) {
	n := len(t.Columns)
	before, value, okBefore := t.decodeRow(value, `{"before":`, space[:n:n])
	after, value, okAfter := t.decodeRow(value, `,"after":`, space[len(before):][:n:n])
	value, okOp := bytes.CutPrefix(value, []byte(`,"op":"`))
	if !okBefore || !okAfter || !okOp || len(value) == 0 {
		return 0, nil, nil, ErrMalformed
	}
	op = Op(value[0])
	if op == Read && after == nil {
		op = Delete // see Repair
	} else if op == Read && before != nil {
		op = Update // see HeaderOmitted
	}
	wantBefore, wantAfter := op == Update || op == Delete, op == Update || op == Create || op == Read
	if wantBefore != (before != nil) || wantAfter != (after != nil) || !wantBefore && !wantAfter {
		return 0, nil, nil, ErrMalformed
	}
	return op, before, after, nil
}

func (t *Table) decodeRow(data []byte, member string, row Row) (_ Row, rest []byte, ok bool) {
	if data, ok = bytes.CutPrefix(data, []byte(member)); !ok {
		return nil, nil, false
	}
	if rest, null := bytes.CutPrefix(data, []byte("null")); null {
		return nil, rest, true
	}
	for i := range t.Columns {
		if data, ok = bytes.CutPrefix(data, t.Columns[i].member); !ok {
			return nil, nil, false
		}
		n := valueLength(data)
		if n == 0 {
			return nil, nil, false
		}
		row[i], data = nullToNil(data[:n]), data[n:]
	}
	rest, ok = bytes.CutPrefix(data, []byte("}"))
	return row, rest, ok
}
