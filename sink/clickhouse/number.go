package clickhouse

import (
	"bytes"
	"math"
	"math/bits"
	"slices"
	"strconv"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

func isFloat(source *schema.Type) bool { return source.Name == "float4" || source.Name == "float8" }

// plainNumber gives a number without an exponent or a currency's punctuation.
func plainNumber(source *schema.Type, text []byte) []byte {
	switch {
	case source.Name == "money":
		return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("$"), nil), []byte(","), nil)
	case isFloat(source) && bytes.ContainsRune(text, 'e'):
		if f, err := strconv.ParseFloat(string(text), 64); err == nil {
			return strconv.AppendFloat(nil, f, 'f', -1, 64)
		}
	}
	return text
}

// scaled is a number times a power of ten, as a sign and a 256-bit magnitude with the low word first.
type scaled struct {
	negative bool
	words    [4]uint64
}

// parse rounds half away from zero, as Postgres does. It gives nulled if the text is not a number, or has too many
// digits before the point.
func (s *scaled) parse(text []byte, precision, scale int) rules {
	text, s.negative = bytes.CutPrefix(text, []byte("-"))
	integral, fraction, _ := bytes.Cut(text, []byte("."))
	if len(integral) == 0 || !allDigits(integral) || !allDigits(fraction) {
		return nulled
	}
	integral = bytes.TrimLeft(integral, "0")
	if len(integral) > precision-scale {
		return nulled
	}
	kept, cut := fraction[:min(scale, len(fraction))], fraction[min(scale, len(fraction)):]
	words := s.words[:min(len(s.words), precision/19+1)]
	for _, digit := range integral {
		multiplyAdd(words, 10, uint64(digit-'0'))
	}
	for _, digit := range kept {
		multiplyAdd(words, 10, uint64(digit-'0'))
	}
	for range scale - len(kept) {
		multiplyAdd(words, 10, 0)
	}
	if len(cut) == 0 || len(bytes.TrimLeft(cut, "0")) == 0 {
		return exact
	}
	if cut[0] >= '5' {
		if bytes.Count(integral, []byte("9"))+bytes.Count(kept, []byte("9")) == precision {
			return nulled
		}
		multiplyAdd(words, 1, 1)
	}
	return rounded
}

func multiplyAdd(words []uint64, factor, carry uint64) {
	for i, word := range words {
		high, low := bits.Mul64(word, factor)
		words[i], carry = bits.Add64(low, carry, 0)
		carry += high
	}
}

func allDigits(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return c < '0' || c > '9' })
}

// appendTo appends the two's complement.
func (s *scaled) appendTo(dst []byte, width int) []byte {
	var borrow uint64
	for i := 0; i*8 < width; i++ {
		word := s.words[i]
		if s.negative {
			word, borrow = bits.Sub64(0, word, borrow)
		}
		dst = appendFixed(dst, word, min(width, 8))
	}
	return dst
}

// parseSmall is the fast path for most numbers: those with no sign, at most 18 characters, and exactly scale digits
// after the point. It gives the number times ten to the power of scale.
func parseSmall(text []byte, scale int) (n uint64, ok bool) {
	point := -1
	if scale > 0 {
		point = len(text) - scale - 1
	}
	if len(text) == 0 || len(text) > 18 || scale > 0 && (point < 1 || text[point] != '.') {
		return 0, false
	}
	for i, c := range text {
		if c-'0' <= 9 {
			n = n*10 + uint64(c-'0')
		} else if i != point {
			return 0, false
		}
	}
	return n, true
}

func (t *columnType) appendDecimal(dst, text []byte) ([]byte, rules) {
	if n, ok := parseSmall(text, t.scale); ok && t.width <= 8 && len(text) <= t.precision {
		return appendFixed(dst, n, t.width), exact
	}
	var n scaled
	rule := n.parse(text, t.precision, t.scale)
	if rule == nulled {
		return dst, nulled
	}
	return n.appendTo(dst, t.width), rule
}

func (t *columnType) appendInteger(dst []byte, source *schema.Type, text []byte) ([]byte, rules) {
	limit := uint64(math.MaxUint64) >> (64 - 8*t.width)
	if n, ok := parseSmall(text, 0); ok && n <= limit/2 {
		return appendFixed(dst, n, t.width), exact
	}
	var n scaled
	rule := n.parse(plainNumber(source, text), 20, 0)
	switch {
	case t.kind == kindUInt && n.negative:
		limit = 0
	case t.kind == kindInt && n.negative:
		limit = limit/2 + 1
	case t.kind == kindInt:
		limit /= 2
	}
	if rule == nulled || n.words[1] != 0 || n.words[0] > limit {
		return dst, nulled
	}
	return n.appendTo(dst, t.width), rule
}

// Every NaN is stored with these bits. The server converts nan32 to nan64, so a row's digest stays as expected when its
// column is widened.
const (
	nan32 = 0x7fc00000
	nan64 = 0x7ff8000000000000
)

func (t *columnType) appendFloat(dst []byte, source *schema.Type, text []byte) ([]byte, rules) {
	size := 8 * t.width
	if source.Name == "float4" {
		size = 32
	}
	if !isFloat(source) {
		text = plainNumber(source, text)
	}
	f, err := strconv.ParseFloat(string(text), size)
	switch {
	case err != nil:
		return dst, nulled
	case math.IsNaN(f) && t.width == 4:
		return appendFixed(dst, nan32, 4), exact
	case math.IsNaN(f):
		return appendFixed(dst, nan64, 8), exact
	}
	rule := exact
	native := source.Name == "float4" || source.Name == "float8" && t.width == 8
	if !native && !math.IsInf(f, 0) && !managed.RoundTrips(f, size, plainNumber(source, text)) {
		rule = rounded
	}
	if t.width == 4 {
		return appendFixed(dst, uint64(math.Float32bits(float32(f))), 4), rule
	}
	return appendFixed(dst, math.Float64bits(f), 8), rule
}
