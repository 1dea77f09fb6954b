package clickhouse

import (
	"bytes"
	"math"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// Times are microseconds since 1970.
const (
	second = int64(time.Second / time.Microsecond)
	day    = 86400 * second
)

var (
	// earliest and latest bound the range in which the date functions of every supported server work.
	earliest = time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	latest   = time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro() - 1

	// ticks has the microseconds in one unit of a DateTime64, by its scale.
	ticks = [...]int64{second, 1e5, 1e4, 1e3, 100, 10, 1}
)

// parseTime reads a date or timestamp as a record holds it, in UTC. A time outside the years 1 to 9999 gives the lowest
// or highest int64, which the caller clamps.
func parseTime(text []byte) (int64, bool) {
	var rfc3339 [len("2006-01-02T15:04:05.000000Z")]byte
	switch {
	case string(text) == "-infinity" || bytes.HasSuffix(text, []byte(" BC")):
		return math.MinInt64, true
	case string(text) == "infinity" || len(text) > len(time.DateOnly) && allDigits(text[:5]):
		return math.MaxInt64, true
	case len(text) == len(time.DateOnly):
		text = append(append(rfc3339[:0], text...), "T00:00:00Z"...)
	case !bytes.HasSuffix(text, []byte("Z")):
		text = append(append(rfc3339[:0], text...), 'Z')
	}
	// UnmarshalText has a fast path for this one format, and unlike time.Parse it needs no string.
	var at time.Time
	err := at.UnmarshalText(text)
	return at.UnixMicro(), err == nil
}

func (t *columnType) appendTime(dst []byte, source *schema.Type, text []byte) ([]byte, rules) {
	at, ok := parseTime(text)
	if !ok {
		return dst, nulled
	}
	first, last, tick := earliest, latest, ticks[t.scale]
	if t.kind == kindDate {
		tick = day
	}
	if t.kind == kindDate && t.width == 2 || t.kind == kindDateTime && t.width == 4 {
		first, last = 0, tick<<(8*t.width)-1
	}
	if source.Name == "date" {
		last -= last % day
	}
	within := min(max(at, first), last)
	// Go's division rounds towards zero. Counting from the first value makes it round down before 1970 too.
	count := (within-first)/tick + first/tick
	dst = appendFixed(dst, uint64(count), t.width)
	switch {
	case within != at:
		return dst, clamped
	case count*tick != at:
		return dst, rounded
	}
	return dst, exact
}
