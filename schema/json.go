package schema

import (
	"bytes"
	"strconv"
)

// The codec reads only the JSON that it writes: no white space, and no escapes beyond those of AppendString.
// That is what lets it work on slices of the record, with no allocation per value.

var needsEscape = func() (table [256]bool) {
	for c := range 0x20 {
		table[c] = true
	}
	table['"'], table['\\'] = true, true
	return table
}()

// AppendString appends UTF-8 text as a JSON string.
func AppendString[T ~string | ~[]byte](dst []byte, text T) []byte {
	const hexDigits = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := range len(text) {
		c := text[i]
		if !needsEscape[c] {
			continue
		}
		dst = append(dst, text[start:i]...)
		start = i + 1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, '\\', 'n')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&0xf])
		}
	}
	return append(append(dst, text[start:]...), '"')
}

// unquote never returns nil, so the empty string stays apart from NULL.
func unquote(value []byte) []byte {
	rest := value[1:max(1, len(value)-1)]
	i := bytes.IndexByte(rest, '\\')
	if i < 0 {
		return rest[:len(rest):len(rest)]
	}
	text := make([]byte, 0, len(rest))
	for ; i >= 0 && i+1 < len(rest); i = bytes.IndexByte(rest, '\\') {
		text = append(text, rest[:i]...)
		c := rest[i+1]
		rest = rest[i+2:]
		switch {
		case c == 'n':
			c = '\n'
		case c == 'u' && len(rest) >= 4:
			code, _ := strconv.ParseUint(string(rest[:4]), 16, 8)
			c, rest = byte(code), rest[4:]
		}
		text = append(text, c)
	}
	return append(text, rest...)
}

// valueLength measures the scalar or array at the start of data. It is 0 if there is none, or it is cut short.
func valueLength(data []byte) int {
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			n := StringLength(data[i:])
			if n == 0 {
				return 0
			}
			if depth == 0 {
				return i + n
			}
			i += n - 1
		case '[':
			depth++
		case ']':
			if depth == 0 {
				return i
			}
			if depth--; depth == 0 {
				return i + 1
			}
		case ',', '}':
			if depth == 0 {
				return i
			}
		}
	}
	return 0
}

// StringLength measures the JSON string that data starts with, quotes included. It is 0 if the string does not end.
func StringLength(data []byte) int {
	for end := 1; ; end++ {
		i := bytes.IndexByte(data[end:], '"')
		if i < 0 {
			return 0
		}
		end += i
		escapes := 0
		for data[end-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return end + 1
		}
	}
}

func nullToNil(value []byte) []byte {
	if value[0] == 'n' {
		return nil
	}
	return value
}
