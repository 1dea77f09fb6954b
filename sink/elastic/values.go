package elastic

import (
	"bytes"
	"strconv"
	"unicode/utf16"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

type rules = managed.Rules

// These are the rules that search applies to values which do not fit, beside managed.JSONArray's.
const (
	nulled       = managed.Nulled
	rounded      = managed.Rounded
	clamped      = managed.Clamped
	wrapped      = managed.Wrapped
	pruned       = managed.Pruned
	flattened    = managed.Flattened
	unfilterable = managed.Unfilterable

	// sourceIntact rules only change what queries see, so the document needs no second copy of the value.
	sourceIntact = flattened | unfilterable
)

// encodeValue appends a value of a Row, which is not NULL, as a document holds it.
type encodeValue func(dst, value []byte) ([]byte, rules)

func (encode encodeValue) orNull(dst, value []byte) ([]byte, rules) {
	if value == nil {
		return append(dst, "null"...), 0
	}
	return encode(dst, value)
}

// valueEncoder chooses the encoder of a column. mapped is the field type that the user chose, or empty.
func valueEncoder(t schema.Type, mapped string) encodeValue {
	if t.Array {
		return arrayEncoder(t, valueEncoder(t.Element(), mapped))
	}
	switch mapped {
	case "text", "match_only_text", "search_as_you_type", "keyword", "wildcard":
		return appendVerbatim
	}
	switch fieldType := defaultFieldType(t); {
	case t.Name == "numeric":
		return appendNumeric
	case fieldType == "double":
		return appendFloat
	case fieldType == "date":
		return appendDate
	case fieldType == "flattened":
		return jsonEncoder(t, mapped == "" || mapped == "flattened" || mapped == "flat_object")
	case mapped == "" && (fieldType == "text" || fieldType == "keyword"):
		return appendText
	}
	return appendVerbatim
}

func appendVerbatim(dst, value []byte) ([]byte, rules) { return append(dst, value...), 0 }

func appendText(dst, value []byte) ([]byte, rules) {
	if len(value) > maxKeyword && javaLength(schema.Type{}.Text(value)) > maxKeyword {
		return append(dst, value...), unfilterable
	}
	return append(dst, value...), 0
}

// javaLength counts UTF-16 units, as ignore_above does.
func javaLength(text []byte) (units int) {
	for _, r := range string(text) {
		units += utf16.RuneLen(r)
	}
	return units
}

// appendFloat relies on NaN and the infinities being the only floats that a Row holds as strings.
func appendFloat(dst, value []byte) ([]byte, rules) {
	if value[0] == '"' {
		return append(dst, "null"...), nulled
	}
	return append(dst, value...), 0
}

const (
	// safeDigits is how many decimal digits always survive a double.
	safeDigits = 15
	// maxNumberLength is well below the 1,000 characters at which the servers' parser gives up.
	maxNumberLength = 400
)

// appendNumeric writes a JSON number with all of its digits. The index holds the nearest double.
func appendNumeric(dst, value []byte) ([]byte, rules) {
	text := bytes.Trim(value, `"`)
	if len(text) == 0 || text[len(text)-1] > '9' {
		return append(dst, "null"...), nulled
	}
	if len(text) <= safeDigits {
		return append(dst, text...), 0
	}
	nearest, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return append(dst, "null"...), nulled
	}
	if len(text) > maxNumberLength {
		return strconv.AppendFloat(dst, nearest, 'g', -1, 64), rounded
	}
	if !managed.RoundTrips(nearest, 64, text) {
		return append(dst, text...), rounded
	}
	return append(dst, text...), 0
}

// appendDate clamps a date outside the years 1 to 9999. With null in its place, a range query such as "valid after
// today" would miss a row whose date is infinity.
func appendDate(dst, value []byte) ([]byte, rules) {
	switch {
	case bytes.HasSuffix(value, []byte(` BC"`)) || bytes.HasPrefix(value, []byte(`"-`)):
		return append(dst, `"0001-01-01T00:00:00Z"`...), clamped
	case bytes.IndexByte(value, '-') != len(`"2006`):
		return append(dst, `"9999-12-31T23:59:59.999999Z"`...), clamped
	}
	return append(dst, value...), 0
}

func arrayEncoder(t schema.Type, element encodeValue) encodeValue {
	var appendArray encodeValue
	appendArray = func(dst, array []byte) (_ []byte, applied rules) {
		dst = append(dst, '[')
		for value := range schema.Elements(array) {
			encode := element
			if schema.IsArray(value) {
				encode, applied = appendArray, applied|flattened
			}
			var more rules
			dst, more = encode.orNull(dst, value)
			dst, applied = append(dst, ','), applied|more
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), ']'), applied
	}
	return func(dst, value []byte) ([]byte, rules) {
		array, rebased := managed.JSONArray(&t, value)
		dst, applied := appendArray(dst, array)
		return dst, applied | rebased
	}
}
