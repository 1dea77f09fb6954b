package schema

import (
	"bytes"
	"iter"
)

// appendArrayJSON turns {1,NULL,"a b"} into a JSON array. An array with explicit bounds stays Postgres text,
// and so does one of boxes, which are separated by semicolons.
func (t Type) appendArrayJSON(dst, text []byte) []byte {
	if len(text) == 0 || text[0] != '{' || t.Name == "box" {
		return AppendString(dst, text)
	}
	element := t.Element()
	var unescaped []byte
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '{':
			dst = append(dst, '[')
		case '}':
			dst = append(dst, ']')
		case ',':
			dst = append(dst, ',')
		case '"':
			rest := text[i+1:]
			if n := bytes.IndexAny(rest, `"\`); n >= 0 && rest[n] == '"' {
				dst, i = element.AppendJSON(dst, rest[:n]), i+1+n // nothing is escaped, so nothing is copied
				continue
			}
			unescaped = append(unescaped[:0], ' ')[:0] // never nil, which would mean NULL
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' && i+1 < len(text) {
					i++
				}
				unescaped = append(unescaped, text[i])
			}
			dst = element.AppendJSON(dst, unescaped)
		default:
			start := i
			for i+1 < len(text) && text[i+1] != ',' && text[i+1] != '}' {
				i++
			}
			bare := text[start : i+1]
			if string(bare) == "NULL" {
				bare = nil
			}
			dst = element.AppendJSON(dst, bare)
		}
	}
	return dst
}

// appendArrayText quotes exactly as Postgres does, so that the text compares equal to the source's.
func (t Type) appendArrayText(dst, value []byte) []byte {
	element := t.Element()
	for len(value) > 0 {
		n := 1
		switch value[0] {
		case '[':
			dst = append(dst, '{')
		case ']':
			dst = append(dst, '}')
		case ',':
			dst = append(dst, ',')
		default:
			n = valueLength(value)
			if n == 0 {
				return dst
			}
			dst = appendArrayElement(dst, element.Text(value[:n]))
		}
		value = value[n:]
	}
	return dst
}

func appendArrayElement(dst, text []byte) []byte {
	if text == nil {
		return append(dst, "NULL"...)
	}
	if len(text) > 0 && !bytes.EqualFold(text, []byte("NULL")) && !bytes.ContainsAny(text, "\"\\{}, \t\n\r\v\f") {
		return append(dst, text...)
	}
	dst = append(dst, '"')
	for _, c := range text {
		if c == '"' || c == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return append(dst, '"')
}

// IsArray tells whether a value of a Row is a JSON array. One with explicit bounds, or of boxes, is a string instead.
func IsArray(value []byte) bool { return len(value) > 0 && value[0] == '[' }

// Elements yields the JSON values of an array's first dimension. NULL is nil.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := array; len(rest) > 1; {
			n := valueLength(rest[1:])
			if n == 0 || !yield(nullToNil(rest[1:1+n])) {
				return
			}
			rest = rest[1+n:]
		}
	}
}
