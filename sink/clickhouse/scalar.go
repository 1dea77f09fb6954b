package clickhouse

import (
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/google/uuid"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

type rules = managed.Rules

// These are the rules that ClickHouse applies to values which do not fit, beside managed.JSONArray's.
const (
	exact   rules = 0
	rounded       = managed.Rounded
	clamped       = managed.Clamped
	// An encoder that returns nulled has appended nothing. Its caller appends the NULL.
	nulled    = managed.Nulled
	emptied   = managed.Emptied
	flattened = managed.Flattened
)

// appendScalar appends the binary form of a record's value, which is not NULL.
func (t *columnType) appendScalar(dst []byte, source *schema.Type, value []byte) ([]byte, rules) {
	switch t.kind {
	case kindString:
		return appendText(dst, source, value)
	case kindInt, kindUInt:
		return t.appendInteger(dst, source, unquoted(value))
	case kindDecimal:
		return t.appendDecimal(dst, plainNumber(source, unquoted(value)))
	case kindFloat:
		return t.appendFloat(dst, source, unquoted(value))
	case kindDate, kindDateTime:
		return t.appendTime(dst, source, unquoted(value))
	case kindUUID:
		return appendUUID(dst, unquoted(value))
	}
	if value[0] == 't' {
		return append(dst, 1), exact
	}
	return append(dst, 0), exact
}

// unquoted strips the quotes of a JSON value that needs no escapes, such as a number, a time or a UUID. Unlike
// Type.Text it never allocates.
func unquoted(value []byte) []byte {
	if len(value) >= 2 && value[0] == '"' {
		return value[1 : len(value)-1]
	}
	return value
}

func appendString[T ~string | ~[]byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func appendText(dst []byte, source *schema.Type, value []byte) ([]byte, rules) {
	if source.Name == "bytea" && !source.Array {
		return appendBytea(dst, source.Text(value))
	}
	// The length comes first but is known only afterwards. Reserve one byte, which is nearly always enough.
	start := len(dst)
	dst = source.AppendText(append(dst, 0), value)
	length := len(dst) - start - 1
	if length < 0x80 {
		dst[start] = byte(length)
		return dst, exact
	}
	var prefix [binary.MaxVarintLen64]byte
	return slices.Replace(dst, start, start+1, binary.AppendUvarint(prefix[:0], uint64(length))...), exact
}

func appendBytea(dst, text []byte) ([]byte, rules) {
	digits := text[min(len(`\x`), len(text)):]
	decoded, err := hex.AppendDecode(binary.AppendUvarint(dst, uint64(len(digits)/2)), digits)
	if err != nil {
		return dst, nulled
	}
	return decoded, exact
}

func appendUUID(dst, text []byte) ([]byte, rules) {
	id, err := uuid.ParseBytes(text)
	if err != nil || len(text) != 36 { // the parser also takes forms that Postgres never prints
		return dst, nulled
	}
	// ClickHouse holds two little-endian halves.
	slices.Reverse(id[:8])
	slices.Reverse(id[8:])
	return append(dst, id[:]...), exact
}

// appendFixed appends the low bytes of a number.
func appendFixed(dst []byte, n uint64, width int) []byte {
	return binary.LittleEndian.AppendUint64(dst, n)[:len(dst)+width]
}
