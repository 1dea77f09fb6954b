package clickhouse

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func FuzzDecimalsAgreeWithBigNumbers(f *testing.F) {
	for _, seed := range []string{
		"0", "-1.005", "99.995", "NaN", "-", "1.", "1.25", ".25", "12.34", "1x.25",
		strings.Repeat("9", 76), "-" + strings.Repeat("9", 38),
	} {
		f.Add(seed, uint8(3), uint8(2))
		f.Add(seed, uint8(75), uint8(0))
		f.Add(seed, uint8(37), uint8(0))
	}
	number := regexp.MustCompile(`^-?\d+(\.\d*)?$`)
	f.Fuzz(func(t *testing.T, text string, p, s uint8) {
		precision := int(p)%maxPrecision + 1
		typ := decimalType(precision, int(s)%(precision+1))
		encoded, rule := typ.appendDecimal(nil, []byte(text))
		if !number.MatchString(text) {
			require.Equal(t, nulled, rule)
			return
		}
		value, _ := new(big.Rat).SetString(text)
		want, _ := new(big.Int).SetString(strings.Replace(value.FloatString(typ.scale), ".", "", 1), 10)
		if len(new(big.Int).Abs(want).String()) > precision {
			require.Equal(t, nulled, rule)
			return
		}
		kept, _ := new(big.Rat).SetString(value.FloatString(typ.scale))
		require.Equal(t, kept.Cmp(value) != 0, rule == rounded)
		slices.Reverse(encoded)
		require.Equal(t, want.Mod(want, new(big.Int).Lsh(big.NewInt(1), uint(8*typ.width))).
			FillBytes(make([]byte, typ.width)), encoded)
	})
}

func FuzzTimesAgreeWithTheStandardLibrary(f *testing.F) {
	f.Add(int64(0))
	f.Add(int64(-1))
	f.Add(latest)
	f.Fuzz(func(t *testing.T, micros int64) {
		at := time.UnixMicro(micros % (1900 * 365 * day * 4)).UTC()
		if at.Year() >= 1 && at.Year() <= 9999 {
			parsed, ok := parseTime([]byte(at.Format(time.RFC3339Nano)))
			require.True(t, ok)
			require.Equal(t, at.UnixMicro(), parsed)
		}
	})
}

func FuzzAnyValueMakesOneWellFormedRowOfAnyType(f *testing.F) {
	f.Add("Array(Nullable(Int8))", "int4", true, "[0:1]={1,300}")
	f.Add("Nullable(DateTime64(3, 'UTC'))", "timestamptz", false, "2020-01-02 03:04:05.1234567+00")
	f.Add("LowCardinality(Nullable(String))", "bytea", false, `\x0`)
	f.Add("Nullable(UUID)", "text", false, "nope")
	f.Add("Decimal(9,2)", "money", false, "-$1,000.00")
	f.Fuzz(func(t *testing.T, written, source string, array bool, value string) {
		typ, err := parseType(written)
		if err != nil {
			return
		}
		again, err := parseType(typ.String())
		require.NoError(t, err)
		require.Equal(t, typ, again)
		from := schema.Type{Name: source, Modifier: -1, Array: array}
		v := newVector(typ)
		v.add(&from, from.AppendJSON(nil, []byte(value)))
		v.appendRowBinary(nil)
		if typ.width > 0 {
			require.Len(t, v.data, len(v.nulls)*typ.width)
		}
		v.undo()
		require.Zero(t, v.rows+len(v.ends)+len(v.nulls)+len(v.data))
	})
}

func FuzzAnExpressionCannotLeaveItsClause(f *testing.F) {
	for _, seed := range []string{
		"a", `toYYYYMM("b c")`, "if(a = ')', 1, 2)", "a), (a", "a -- x", "a /* x", "a; DROP", "`b c", "a + {x:y}",
	} {
		f.Add(seed)
	}
	quoted := regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|` + "`\\w+`")
	f.Fuzz(func(t *testing.T, entry string) {
		sql, reads, err := translate(entry, []string{"a", "b c"})
		if err != nil {
			return
		}
		require.NotEmpty(t, reads)
		code := quoted.ReplaceAllString(sql, "x")
		require.NotRegexp(t, "[;'\"`#{$]|--|/\\*|//", code)
		require.Equal(t, strings.Count(code, "(")+strings.Count(code, "["),
			strings.Count(code, ")")+strings.Count(code, "]"))
	})
}
