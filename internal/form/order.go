package form

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// Sorts tells whether AppendOrdered can be used.
func (f Form) Sorts() bool { return !f.Array && kinds[f.Name].order != nil }

// AppendOrdered takes a value as Postgres prints it, and appends UTF-8 without NUL whose bytes sort as the values do.
// Text sorts by code point. No result is the start of another, so several can be joined. It gives false for a label
// that the form lacks.
func (f Form) AppendOrdered(dst, printed []byte) (_ []byte, known bool) {
	if f.Labels == nil {
		return kinds[f.Name].order(dst, f.Canonical(printed)), true
	}
	rank := slices.Index(f.Labels, string(printed))
	return appendHex(dst, uint64(rank), 4), rank >= 0
}

// AppendOrderedPrefix appends what AppendOrdered starts with for each text that has a prefix. The form must be IsText.
func (f Form) AppendOrderedPrefix(dst, prefix []byte) []byte {
	if f.FoldsCase() {
		prefix = f.Canonical(prefix)
	}
	return bytes.TrimSuffix(orderText(dst, prefix), []byte(endOfText))
}

// endOfText sorts before any character. The character 1 is written as 1 and 2.
const endOfText = "\x01\x01"

func orderText(dst, text []byte) []byte {
	if bytes.IndexByte(text, 1) >= 0 {
		text = bytes.ReplaceAll(text, []byte{1}, []byte{1, 2})
	}
	return append(append(dst, text...), endOfText...)
}

// appendHex appends the last few bytes of a number.
func appendHex(dst []byte, n uint64, size int) []byte {
	var all [8]byte
	binary.BigEndian.PutUint64(all[:], n)
	return hex.AppendEncode(dst, all[len(all)-size:])
}

// The first byte of an ordered decimal. Postgres sorts NaN after every number.
const (
	minusInfinity = '0' + iota
	negative
	zero
	positive
	plusInfinity
	notANumber
)

// orderDecimal writes the sign, the place of the first significant digit, and the significant digits.
// For a negative number the last two are complemented, and its end sorts after the digits instead of before them.
func orderDecimal(dst, text []byte) []byte {
	switch string(text) {
	case "-Infinity", "-infinity":
		return append(dst, minusInfinity)
	case "Infinity", "infinity":
		return append(dst, plusInfinity)
	case "NaN":
		return append(dst, notANumber)
	}
	text, minus := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	var space [40]byte
	digits := bytes.TrimLeft(append(append(space[:0], whole...), fraction...), "0")
	const bias = 1 << 23
	magnitude := uint64(bias + len(digits) - len(fraction))
	digits = bytes.TrimRight(digits, "0")
	switch {
	case len(digits) == 0:
		return append(dst, zero)
	case !minus:
		return append(append(appendHex(append(dst, positive), magnitude, 3), digits...), '!')
	}
	dst = appendHex(append(dst, negative), ^magnitude, 3)
	for _, digit := range digits {
		dst = append(dst, '9'-digit+'0')
	}
	return append(dst, '~')
}

func orderFloat(dst, text []byte) []byte {
	const sign = 1 << 63
	switch value, _ := strconv.ParseFloat(string(text), 64); {
	case math.IsNaN(value):
		return appendHex(dst, math.MaxUint64, 8)
	case value < 0:
		return appendHex(dst, ^math.Float64bits(value), 8)
	default:
		return appendHex(dst, math.Float64bits(value)|sign, 8)
	}
}

// orderTimestamp also takes a date. After the year, the text of either sorts as it is, since it is always in UTC.
func orderTimestamp(dst, text []byte) []byte {
	if bytes.HasSuffix(text, []byte("infinity")) {
		return orderDecimal(dst, text)
	}
	text, beforeChrist := bytes.CutSuffix(text, []byte(" BC"))
	year, rest, _ := bytes.Cut(bytes.TrimSuffix(text, []byte("+00")), []byte("-"))
	if beforeChrist {
		year = append([]byte("-"), year...)
	}
	return append(append(orderDecimal(dst, year), rest...), '!')
}

var zonedClock = regexp.MustCompile(`^(\d\d):(\d\d):(\d\d)(\.\d+)?([-+])(\d\d):?(\d\d)?:?(\d\d)?$`)

// orderZonedClock sorts by the time in UTC, and then from east to west.
func orderZonedClock(dst, text []byte) []byte {
	parts := zonedClock.FindSubmatch(text)
	if parts == nil {
		return orderText(dst, text) // Postgres prints no such value
	}
	seconds := func(fields [][]byte) (total int) {
		for _, field := range fields {
			n, _ := strconv.Atoi(string(field)) // one that is absent is 0
			total = 60*total + n
		}
		return total
	}
	const bias = 1 << 20
	west := seconds(parts[6:9])
	if parts[5][0] == '+' {
		west = -west
	}
	return fmt.Appendf(dst, "%06x%s!%06x", bias+seconds(parts[1:4])+west, parts[4], bias+west)
}

// orderNetwork sorts by the family, the bits of the network, their number, and then the whole address.
func orderNetwork(dst, text []byte) []byte {
	host, mask, masked := strings.Cut(string(text), "/")
	address, _ := netip.ParseAddr(host) // it takes all that Postgres prints
	length := address.BitLen()
	if masked {
		length, _ = strconv.Atoi(mask)
	}
	var bits []byte
	for _, octet := range address.AsSlice() {
		bits = fmt.Appendf(bits, "%08b", octet)
	}
	return fmt.Appendf(dst, "%03d%s!%x", address.BitLen(), bits[:min(max(0, length), len(bits))], address.AsSlice())
}

func orderLSN(dst, text []byte) []byte {
	lsn, _ := schema.ParseLSN(string(text)) // it takes all that Postgres prints
	return appendHex(dst, uint64(lsn), 8)
}
