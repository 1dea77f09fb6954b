package shardkey

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/schema/placement"
)

var (
	parsers = map[placement.KeyType]func(key string) (printed string, ok bool){
		placement.Integer: form.ParseInteger, placement.UUID: form.ParseUUID,
	}
	integerBits = map[string]int{"smallint": 16, "integer": 32, "bigint": 64}
)

// parse prints a key without asking Postgres. If sure is false, only Postgres can tell. Otherwise printed is nil for a
// key that is no value of the type.
func (t *keyType) parse(key string) (printed *string, sure bool) {
	const lengthHeader = 4
	text, ok := key, false
	switch bits := integerBits[t.Cast]; {
	case bits > 0:
		if text, ok = form.ParseInteger(key); !ok {
			// From version 16, Postgres also reads 0x1F and 1_000.
			return nil, !strings.ContainsAny(key, "0123456789")
		}
		_, err := strconv.ParseInt(text, 10, bits)
		ok = err == nil
	case t.Cast == "uuid":
		text, ok = form.ParseUUID(key)
	case t.Cast == "text", t.Cast == "character varying" && t.Modifier < 0:
		ok = true
	case t.Cast == "character varying":
		return &text, utf8.RuneCountInString(key) <= int(t.Modifier)-lengthHeader
	default:
		return nil, false
	}
	if !ok {
		return nil, true
	}
	return &text, true
}
