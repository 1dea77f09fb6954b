package form

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"unicode"

	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/shardstream/shardstream/schema"
)

// Canonical takes a value as Postgres prints it, and gives the same text for equal values and different text for any
// others. The result may share the argument's memory.
func (f Form) Canonical(printed []byte) []byte {
	if f.Name == Text.Name {
		return printed
	}
	switch canonical := kinds[f.Name].canonical; {
	case canonical == nil:
		return printed
	case f.Array:
		return schema.MapElements(printed, canonical)
	default:
		return canonical(printed)
	}
}

func trimPadding(text []byte) []byte { return bytes.TrimRight(text, " ") }

func isCapital(c byte) bool { return 'A' <= c && c <= 'Z' }

func mayHaveCapitals(text []byte) bool {
	return slices.ContainsFunc(text, func(c byte) bool { return c >= 0x80 || isCapital(c) })
}

// LowerRunes lowers each character by itself, as the C library does. The result may share the argument's memory.
func LowerRunes(text []byte) []byte {
	if !mayHaveCapitals(text) {
		return text
	}
	return bytes.ToLower(text)
}

// lowerFully follows ICU, where a letter's lower case can be two letters, or depend on its place in a word.
func lowerFully(text []byte) []byte {
	if !mayHaveCapitals(text) {
		return text
	}
	return cases.Lower(language.Und).Bytes(text)
}

// lowerTurkish makes a dotless ı of I.
func lowerTurkish(text []byte) []byte { return bytes.ToLowerSpecial(unicode.TurkishCase, text) }

func lowerASCII(text []byte) []byte {
	if !slices.ContainsFunc(text, isCapital) {
		return text
	}
	text = bytes.Clone(text)
	for i, c := range text {
		if isCapital(c) {
			text[i] += 'a' - 'A'
		}
	}
	return text
}

// trimZeros drops the zeros that end the fraction of each number, other than inside JSON strings.
func trimZeros(text []byte) []byte {
	if !bytes.Contains(text, []byte(".")) {
		return text
	}
	trimmed, quoted := make([]byte, 0, len(text)), false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			trimmed = append(trimmed, c, text[i+1])
			i++
		case c == '.' && !quoted:
			end := len(text) - len(bytes.TrimLeft(text[i+1:], "0123456789"))
			trimmed = append(trimmed, bytes.TrimRight(text[i:end], ".0")...)
			i = end - 1
		default:
			trimmed, quoted = append(trimmed, c), quoted != (c == '"')
		}
	}
	return trimmed
}

// plainAmount turns -$1,234.50 into -1234.5.
func plainAmount(text []byte) []byte {
	return trimZeros(slices.DeleteFunc(bytes.Clone(text), func(c byte) bool { return c == '$' || c == ',' }))
}

func shortestFloat(bits int) func([]byte) []byte {
	return func(text []byte) []byte {
		value, _ := strconv.ParseFloat(string(text), bits) // it takes all that Postgres prints
		if value == 0 {
			return []byte("0") // and not -0
		}
		return strconv.AppendFloat(nil, value, 'g', -1, bits)
	}
}

// intervalMicroseconds counts a month as 30 days and a day as 24 hours, as comparisons of intervals do.
func intervalMicroseconds(text []byte) []byte {
	var interval pgtype.Interval
	if bytes.HasSuffix(text, []byte("infinity")) || interval.Scan(string(text)) != nil {
		return text
	}
	const microsecondsInADay = 24 * 60 * 60 * 1e6
	span := big.NewInt(int64(interval.Months)*30 + int64(interval.Days))
	span.Mul(span, big.NewInt(microsecondsInADay))
	return span.Add(span, big.NewInt(interval.Microseconds)).Append(nil, 10)
}
