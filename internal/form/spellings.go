package form

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// This file has the usual spellings, which every version of Postgres reads alike, so that they need no server.

var (
	uuidSpelling    = regexp.MustCompile(`^[0-9a-fA-F]{4}(-?[0-9a-fA-F]{4}){7}$`)
	decimalSpelling = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?$`)
	clockSpelling   = regexp.MustCompile(`^([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]$`)
)

// ParseInteger prints a decimal integer that fits in a bigint.
func ParseInteger(spelling string) (printed string, known bool) {
	n, err := strconv.ParseInt(strings.Trim(spelling, " \t\n\v\f\r"), 10, 64)
	return strconv.FormatInt(n, 10), err == nil
}

// ParseUUID prints a uuid. It knows every spelling that Postgres does.
func ParseUUID(spelling string) (printed string, known bool) {
	if strings.HasPrefix(spelling, "{") && strings.HasSuffix(spelling, "}") {
		spelling = spelling[1 : len(spelling)-1]
	}
	if !uuidSpelling.MatchString(spelling) {
		return "", false
	}
	hex := strings.ToLower(strings.ReplaceAll(spelling, "-", ""))
	return strings.Join([]string{hex[:8], hex[8:12], hex[12:16], hex[16:20], hex[20:]}, "-"), true
}

func parseDecimal(spelling string) (string, bool) {
	minusZero := strings.HasPrefix(spelling, "-") && strings.Trim(spelling, "-0.") == ""
	return spelling, decimalSpelling.MatchString(spelling) && !minusZero
}

func parseMoney(spelling string) (string, bool) {
	_, known := parseDecimal(strings.NewReplacer("$", "", ",", "").Replace(spelling))
	return spelling, known && strings.LastIndex(spelling, "$") <= strings.IndexAny(spelling, "0123456789")
}

func parseFloat(bits int) func(string) (string, bool) {
	return func(spelling string) (string, bool) {
		value, err := strconv.ParseFloat(spelling, bits)
		underflows := value == 0 && strings.Trim(spelling, "-0.") != ""
		return spelling, err == nil && !underflows && decimalSpelling.MatchString(spelling)
	}
}

func parseBool(spelling string) (string, bool) {
	switch strings.ToLower(spelling) {
	case "t", "true":
		return "t", true
	case "f", "false":
		return "f", true
	}
	return "", false
}

func parseBytes(spelling string) (string, bool) {
	digits, inHex := strings.CutPrefix(spelling, `\x`)
	known := inHex && len(digits)%2 == 0 && strings.Trim(digits, "0123456789abcdefABCDEF") == ""
	return strings.ToLower(spelling), known
}

func parseHost(spelling string) (string, bool) {
	address, err := netip.ParseAddr(spelling)
	return spelling, err == nil && address.Is4()
}

func parseClock(spelling string) (string, bool) { return spelling, clockSpelling.MatchString(spelling) }

// A layout with seconds also takes their fraction. A time with no offset is in UTC.
var timeLayouts = []string{
	time.RFC3339, time.DateOnly, time.DateTime, time.DateTime + "Z07", time.DateTime + "Z07:00", "2006-01-02T15:04:05",
}

const timestampLayout = time.DateTime + ".999999"

// A date and a timestamp ignore the offset.
func printDate(t time.Time) string        { return t.Format(time.DateOnly) }
func printTimestamp(t time.Time) string   { return t.Format(timestampLayout) }
func printTimestamptz(t time.Time) string { return t.UTC().Format(timestampLayout) + "+00" }

func parseTime(printAs func(time.Time) string) func(string) (string, bool) {
	const mostOffset = 16*60*60 - 1
	return func(spelling string) (string, bool) {
		for _, layout := range timeLayouts {
			if t, err := time.Parse(layout, spelling); err == nil {
				_, offset := t.Zone()
				inRange := t.Year() > 0 && t.UTC().Year() > 0 && t.UTC().Year() <= 9999
				return printAs(t), inRange && t.Nanosecond()%1000 == 0 && max(offset, -offset) <= mostOffset
			}
		}
		return spelling, spelling == "infinity" || spelling == "-infinity"
	}
}
