package schema

import (
	"bytes"
	"math/bits"
	"strconv"
)

// This codec is written by hand because it runs for every value; BenchmarkCodec compares it with encoding/json.
// It reads only the JSON that it writes: no white space, and no escapes beyond those of AppendString.
// That is what lets it work on slices of the record, with no allocation per value.

// plainLength counts the bytes before the first that a JSON string has to escape. It tests eight at a time.
func plainLength[T ~string | ~[]byte](text T) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; len(text)-n >= 8; n += 8 {
		b := text[n : n+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// A subtraction sets the high bit of the first byte that is below what is subtracted, and of none before it.
		below := (word - ones*' ') | (word ^ ones*'"' - ones) | (word ^ ones*'\\' - ones)
		if found := below &^ word & highs; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(text) && text[n] >= ' ' && text[n] != '"' && text[n] != '\\' {
		n++
	}
	return n
}

// AppendString appends UTF-8 text as a JSON string.
func AppendString[T ~string | ~[]byte](dst []byte, text T) []byte {
	const hexDigits = "0123456789abcdef"
	dst = append(dst, '"')
	for {
		n := plainLength(text)
		dst = append(dst, text[:n]...)
		if n == len(text) {
			return append(dst, '"')
		}
		switch c := text[n]; c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, '\\', 'n')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&0xf])
		}
		text = text[n+1:]
	}
}

func withoutQuotes(value []byte) []byte {
	end := max(1, len(value)-1)
	return value[1:end:end]
}

// unquote never returns nil, so the empty string stays apart from NULL.
func unquote(value []byte) []byte {
	if rest := withoutQuotes(value); bytes.IndexByte(rest, '\\') < 0 {
		return rest
	}
	return appendUnquoted(make([]byte, 0, len(value)), value)
}

// nearEscape is how many bytes after an escape are scanned one by one, before bytes.IndexByte is used again.
// In a JSON document held as text, escapes are so close together that the call costs more than it saves.
const nearEscape = 16

func appendUnquoted(dst, value []byte) []byte {
	for rest := withoutQuotes(value); ; {
		n := bytes.IndexByte(rest, '\\')
		if n < 0 {
			return append(dst, rest...)
		}
		dst = append(dst, rest[:n]...)
		for near := n + 1; n < near && n < len(rest); n++ {
			c := rest[n]
			if c == '\\' && n+1 < len(rest) {
				n++
				c, near = rest[n], n+nearEscape
				switch {
				case c == 'n':
					c = '\n'
				case c == 'u' && n+4 < len(rest):
					code, _ := strconv.ParseUint(string(rest[n+1:n+5]), 16, 8)
					c, n = byte(code), n+4
				}
			}
			dst = append(dst, c)
		}
		rest = rest[n:]
	}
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
			depth--
			if depth == 0 {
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
	for end := 1; end < len(data); {
		i := bytes.IndexByte(data[end:], '"')
		if i < 0 {
			return 0
		}
		end += i
		escapes := 0
		for data[end-1-escapes] == '\\' {
			escapes++
		}
		end++
		if escapes%2 == 0 {
			return end
		}
		for near := end + nearEscape; end < near && end < len(data); end++ {
			switch data[end] {
			case '"':
				return end + 1
			case '\\':
				end, near = end+1, end+nearEscape
			}
		}
	}
	return 0
}

func nullToNil(value []byte) []byte {
	if value[0] == 'n' {
		return nil
	}
	return value
}
