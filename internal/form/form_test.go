package form

import (
	"bytes"
	"math/big"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// Package e2e/indexes compares every form with Postgres itself.

func FuzzParsedSpellingsGiveTextThatAStoreCanHold(f *testing.F) {
	for _, seed := range []string{
		"", "-0.0", "1.50", "$1,000.5", "2030-01-31T10:00:00.25+02:00", "10:00:00",
		`\xAB`, "10.0.0.1", "É\x01", "infinity",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, spelling string) {
		if !utf8.ValidString(spelling) || strings.Contains(spelling, "\x00") {
			return
		}
		for name := range kinds {
			form := Form{Name: name}
			printed, known := form.Parse(spelling)
			if !known {
				continue
			}
			again, known := form.Parse(printed)
			require.True(t, known, "%s %q", name, printed)
			require.Equal(t, form.Canonical([]byte(printed)), form.Canonical([]byte(again)), name)
			ordered, _ := form.AppendOrdered(nil, []byte(printed))
			require.True(t, utf8.Valid(ordered) && bytes.IndexByte(ordered, 0) < 0, "%s %q", name, ordered)
		}
	})
}

func FuzzDecimalsCompareAndSortAsNumbers(f *testing.F) {
	for _, seed := range [][2]string{
		{"1.50", "1.5"}, {"-0.1", "-0.11"}, {"10", "9.99"}, {"0.00", "0"}, {"-100", "-1"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		numeric := Form{Name: "numeric"}
		var values [2]big.Rat
		var canonical, ordered [2][]byte
		for i, spelling := range []string{a, b} {
			printed, known := numeric.Parse(spelling)
			if !known {
				return
			}
			values[i].SetString(printed)
			canonical[i] = numeric.Canonical([]byte(printed))
			ordered[i], _ = numeric.AppendOrdered(nil, []byte(printed))
		}
		expected := values[0].Cmp(&values[1])
		require.Equal(t, expected == 0, bytes.Equal(canonical[0], canonical[1]))
		require.Equal(t, expected, bytes.Compare(ordered[0], ordered[1]))
		require.Equal(t, expected == 0, bytes.HasPrefix(ordered[0], ordered[1]))
	})
}
