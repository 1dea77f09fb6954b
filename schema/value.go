package schema

import (
	"bytes"
	"strings"
)

// Type is a column's Postgres type, with domains resolved to their base.
type Type struct {
	// Name is the name in pg_type, such as int8 or timestamptz; of the element for an array.
	// Types outside pg_catalog are qualified, as in public.citext.
	Name string `json:"name"`
	// Modifier is the type's atttypmod, which holds a numeric's precision and scale. It is -1 without one.
	// For money, it is the currency's number of decimals, unless that is two.
	Modifier int32 `json:"modifier"`
	Array    bool  `json:"array,omitempty"`
}

// Tuple is a row in Postgres text, one value per column of its Table. NULL is nil.
type Tuple [][]byte

// Row is a row as a record holds it: one JSON value per column of its Table. NULL is nil.
type Row [][]byte

// Element is the type of an array's elements.
func (t Type) Element() Type {
	t.Array = false
	return t
}

// IsCitext tells whether the type is that of the extension citext, or an array of it.
func (t Type) IsCitext() bool { return strings.HasSuffix(t.Name, ".citext") }

// IsJSON tells whether the type is json or jsonb, and no array.
func (t Type) IsJSON() bool { return !t.Array && (t.Name == "json" || t.Name == "jsonb") }

// IsUserDefined tells whether the type is neither built in nor citext.
func (t Type) IsUserDefined() bool { return strings.Contains(t.Name, ".") && !t.IsCitext() }

// Numeric gives the declared precision and scale of a numeric, if it has them.
func (t Type) Numeric() (precision, scale int, ok bool) {
	if t.Name != "numeric" || t.Modifier < 4 {
		return 0, 0, false
	}
	packed := int(t.Modifier - 4)
	// The scale is an 11-bit signed number.
	return packed >> 16, (packed&0x7ff ^ 1024) - 1024, true
}

// AppendJSON appends the JSON form of a value in Postgres text. Text gives back the same bytes.
func (t Type) AppendJSON(dst, text []byte) []byte {
	switch {
	case text == nil:
		return append(dst, "null"...)
	case t.Array:
		return t.appendArrayJSON(dst, text)
	}
	switch t.Name {
	case "int8", "int4", "int2", "float8", "float4":
		// NaN and the infinities are not JSON numbers, and do not end in a digit.
		if len(text) > 0 && isDigit(text[len(text)-1]) {
			return append(dst, text...)
		}
	case "bool":
		switch string(text) {
		case "t":
			return append(dst, "true"...)
		case "f":
			return append(dst, "false"...)
		}
	case "timestamptz":
		if local, ok := bytes.CutSuffix(text, []byte("+00")); ok && isPlainTimestamp(local, ' ') {
			return append(appendTimestamp(append(dst, '"'), local, 'T'), 'Z', '"')
		}
	case "timestamp":
		if isPlainTimestamp(text, ' ') {
			return append(appendTimestamp(append(dst, '"'), text, 'T'), '"')
		}
	}
	return AppendString(dst, text)
}

// Text gives a value of a Row in Postgres text, or nil for NULL. The result may share the value's memory.
func (t Type) Text(value []byte) []byte {
	if len(value) == 0 {
		return nil
	}
	switch value[0] {
	case 'n':
		return nil
	case 't', 'f':
		return value[:1:1]
	case '[':
		return t.appendArrayText(nil, value)
	case '"':
		text := unquote(value)
		if !t.isTimestamp() {
			return text
		}
		local, utc := bytes.CutSuffix(text, []byte("Z"))
		if !isPlainTimestamp(local, 'T') {
			return text
		}
		text = appendTimestamp(make([]byte, 0, len(text)+2), local, ' ')
		if utc {
			text = append(text, "+00"...)
		}
		return text
	}
	return value[:len(value):len(value)]
}

// AppendText appends what Text gives, with no allocation for a string's escapes.
func (t Type) AppendText(dst, value []byte) []byte {
	if len(value) > 0 && value[0] == '"' && !t.isTimestamp() {
		return appendUnquoted(dst, value)
	}
	return append(dst, t.Text(value)...)
}

func (t Type) isTimestamp() bool {
	return !t.Array && (t.Name == "timestamptz" || t.Name == "timestamp")
}

const dateLength = len("2006-01-02")

// isPlainTimestamp is false for what ISO 8601 has no common form for: BC, five-digit years and infinity.
func isPlainTimestamp(text []byte, separator byte) bool {
	return len(text) >= len("2006-01-02 15:04:05") && text[dateLength] == separator && isDigit(text[len(text)-1])
}

func appendTimestamp(dst, text []byte, separator byte) []byte {
	dst = append(dst, text...)
	dst[len(dst)-len(text)+dateLength] = separator
	return dst
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
