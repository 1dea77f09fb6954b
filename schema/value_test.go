package schema

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEveryValueComesBackFromValidJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			of := anyType.Draw(t, "type")
			text := drawValue(t, of)
			value := of.AppendJSON(nil, text)
			require.True(t, json.Valid(value), "%s", value)
			require.Equal(t, text, of.Text(value), "%s", value)
			require.Equal(t, "x"+string(text), string(of.AppendText([]byte("x"), value)))
		}
	})
}

func TestValuesHaveTheirDocumentedJSON(t *testing.T) {
	for _, c := range []struct {
		of         Type
		text, json string
	}{
		{scalar("int8"), "9007199254740993", `9007199254740993`},
		{scalar("float4"), "1e-07", `1e-07`},
		{scalar("float8"), "-Infinity", `"-Infinity"`},
		{scalar("numeric"), "1.50", `"1.50"`},
		{scalar("bool"), "f", `false`},
		{scalar("text"), "", `""`},
		{scalar("jsonb"), `{"a": null}`, `"{\"a\": null}"`},
		{scalar("timestamp"), "9999-12-31 23:59:59.5", `"9999-12-31T23:59:59.5"`},
		{scalar("timestamptz"), "2024-01-02 03:04:05+00", `"2024-01-02T03:04:05Z"`},
		{scalar("timestamptz"), "0044-03-15 12:00:00+00 BC", `"0044-03-15 12:00:00+00 BC"`},
		{array("int4"), "{{1,NULL},{3,4}}", `[[1,null],[3,4]]`},
		{array("int4"), "[0:1]={1,2}", `"[0:1]={1,2}"`},
		{array("text"), `{"",NULL,"NULL","a\"b"}`, `["",null,"NULL","a\"b"]`},
		// Boxes are separated by semicolons.
		{array("box"), "{(1,1),(0,0);(2,2),(1,1)}", `"{(1,1),(0,0);(2,2),(1,1)}"`},
		// An array of a domain over an array.
		{array("bool"), `{"{t,f}","{t,t}"}`, `["{t,f}","{t,t}"]`},
	} {
		t.Run(c.text, func(t *testing.T) {
			require.Equal(t, c.json, string(c.of.AppendJSON(nil, []byte(c.text))))
			require.Equal(t, []byte(c.text), c.of.Text([]byte(c.json)))
		})
	}
}

func TestElementsAreThoseOfTheFirstDimension(t *testing.T) {
	require.Empty(t, slices.Collect(Elements([]byte(`[]`))))
	require.Equal(t, [][]byte{[]byte(`"],\""`), nil, []byte(`[1,2]`), []byte(`3`)},
		slices.Collect(Elements([]byte(`["],\"",null,[1,2],3]`))))
	require.False(t, IsArray([]byte(`"[0:0]={1}"`)))
}

func TestNumericModifiersGivePrecisionAndScale(t *testing.T) {
	for modifier, want := range map[int32][2]int{655366: {10, 2}, 329730: {5, -2}, 65536004: {1000, 0}} {
		precision, scale, ok := Type{Name: "numeric", Modifier: modifier}.Numeric()
		require.True(t, ok)
		require.Equal(t, want, [2]int{precision, scale})
	}
	_, _, ok := scalar("numeric").Numeric()
	require.False(t, ok)
}

func FuzzStringsReadAsTheStandardLibraryReadsThem(f *testing.F) {
	f.Add("a\"b\\\n\x00\\u0041é")
	f.Add("eight by\x1f \x7f\xff\xa2\xdc!#[]\"ninth\\")
	for gap := range 2 * nearEscape {
		f.Add(strings.Join([]string{`"`, `\`, "\x01", `\"`, "\n", `"`, ""}, strings.Repeat("x", gap)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		value := AppendString(nil, text)
		require.Equal(t, len(value), valueLength(append(value, ',')))
		require.Equal(t, text, string(scalar("text").Text(value)))
		if utf8.ValidString(text) {
			var read string
			require.NoError(t, json.Unmarshal(value, &read))
			require.Equal(t, text, read)
		}
	})
}

func FuzzArraysSurviveAnyText(f *testing.F) {
	for _, seed := range []string{`{a,"b c",NULL}`, `{{1},{2}}`, `{"\`, `[1,"a",[null]]`, `[0:0]={1}`, ``} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, of := range []Type{array("text"), array("int8"), array("timestamptz")} {
			of.Text(of.AppendJSON(nil, []byte(text)))
			of.Text([]byte(text))
		}
		for element := range Elements([]byte(text)) {
			require.Contains(t, text, string(element))
		}
		for element := range TextElements([]byte(text)) {
			require.LessOrEqual(t, len(element), len(text))
		}
		// As the only element, any text comes back.
		literal := append(appendArrayElement([]byte("{"), []byte(text)), '}')
		value := array("text").AppendJSON(nil, literal)
		require.Equal(t, "["+string(AppendString(nil, text))+"]", string(value))
		require.Equal(t, literal, array("text").Text(value))
		require.Equal(t, [][]byte{[]byte(text)}, slices.Collect(TextElements(literal)))
	})
}
