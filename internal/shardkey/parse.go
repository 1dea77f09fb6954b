package shardkey

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardstream/shardstream/schema/placement"
)

// This file has the spellings that every version of Postgres reads alike, so that they need no shard.

var (
	integerSpelling = regexp.MustCompile(`^[ \t\n\v\f\r]*(?:\+|(-))?0*([0-9]+)[ \t\n\v\f\r]*$`)
	uuidSpelling    = regexp.MustCompile(`^[0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}$`)

	parsers = map[placement.KeyType]func(key string) (printed string, ok bool){
		placement.Integer: parseInteger, placement.UUID: parseUUID,
	}
	integerBits = map[string]int{"smallint": 16, "integer": 32, "bigint": 64}
)

func parseInteger(key string) (printed string, ok bool) {
	switch match := integerSpelling.FindStringSubmatch(key); {
	case match == nil:
		return "", false
	case match[2] == "0":
		return "0", true
	default:
		return match[1] + match[2], true
	}
}

func parseUUID(key string) (printed string, ok bool) {
	if strings.HasPrefix(key, "{") && strings.HasSuffix(key, "}") {
		key = key[1 : len(key)-1]
	}
	if !uuidSpelling.MatchString(key) {
		return "", false
	}
	hex := strings.ToLower(strings.ReplaceAll(key, "-", ""))
	return strings.Join([]string{hex[:8], hex[8:12], hex[12:16], hex[16:20], hex[20:]}, "-"), true
}

// parse prints a key without asking Postgres. If sure is false, only Postgres can tell. Otherwise printed is nil for a
// key that is no value of the type.
func (t *keyType) parse(key string) (printed *string, sure bool) {
	const lengthHeader = 4
	text, ok := key, false
	switch bits := integerBits[t.Cast]; {
	case bits > 0:
		if text, ok = parseInteger(key); !ok {
			// From version 16, Postgres also reads 0x1F and 1_000.
			return nil, !strings.ContainsAny(key, "0123456789")
		}
		_, err := strconv.ParseInt(text, 10, bits)
		ok = err == nil
	case t.Cast == "uuid":
		text, ok = parseUUID(key)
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
