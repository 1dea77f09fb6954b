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
	for len(text) > 0 {
		n := 1
		switch text[0] {
		case '{':
			dst = append(dst, '[')
		case '}':
			dst = append(dst, ']')
		case ',':
			dst = append(dst, ',')
		default:
			var value []byte
			value, n = readElement(text, &unescaped)
			dst = element.AppendJSON(dst, value)
		}
		text = text[n:]
	}
	return dst
}

// readElement reads the element that an array's remaining text starts with, and returns how many bytes it took. NULL is
// nil. The value shares the text's memory, or else that of unescaped.
func readElement(text []byte, unescaped *[]byte) (value []byte, n int) {
	if text[0] != '"' {
		n = 1
		for n < len(text) && text[n] != ',' && text[n] != '}' {
			n++
		}
		if string(text[:n]) == "NULL" {
			return nil, n
		}
		return text[:n], n
	}
	if n = 1 + bytes.IndexAny(text[1:], `"\`); n > 0 && text[n] == '"' {
		return text[1:n], n + 1 // nothing is escaped, so nothing is copied
	}
	value = append((*unescaped)[:0], ' ')[:0] // never nil, which would mean NULL
	for n = 1; n < len(text) && text[n] != '"'; n++ {
		if text[n] == '\\' && n+1 < len(text) {
			n++
		}
		value = append(value, text[n])
	}
	*unescaped = value
	return value, min(n+1, len(text))
}

// TextElements yields the elements that are not NULL of an array as Postgres prints it, whatever its dimensions and
// bounds. Each is valid until the next.
func TextElements(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var unescaped []byte
		_, rest, _ := bytes.Cut(text, []byte("{"))
		for rest = bytes.TrimLeft(rest, "{},"); len(rest) > 0; rest = bytes.TrimLeft(rest, "{},") {
			value, n := readElement(rest, &unescaped)
			if value != nil && !yield(value) {
				return
			}
			rest = rest[n:]
		}
	}
}

// MapElements converts each element that is not NULL of an array as Postgres prints it, and keeps the rest.
func MapElements(text []byte, convert func([]byte) []byte) []byte {
	var unescaped []byte
	start := bytes.IndexByte(text, '{') + 1
	mapped := append(make([]byte, 0, len(text)), text[:start]...)
	for rest := text[start:]; len(rest) > 0; {
		if c := rest[0]; c == '{' || c == '}' || c == ',' {
			mapped, rest = append(mapped, c), rest[1:]
			continue
		}
		value, n := readElement(rest, &unescaped)
		if value != nil {
			value = convert(value)
		}
		mapped, rest = appendArrayElement(mapped, value), rest[n:]
	}
	return mapped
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
