package schema

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain fixes the seed of the property tests. -rapid.seed=0 asks for a random one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func scalar(name string) Type { return Type{Name: name, Modifier: -1} }
func array(name string) Type  { return Type{Name: name, Modifier: -1, Array: true} }

func mustTable(t require.TestingT, primaryKey []string, shardKey string, columns ...Column) *Table {
	table, err := NewTable("orders", columns, primaryKey, shardKey)
	require.NoError(t, err)
	return table
}

// anyText favours what JSON, arrays and keys treat specially.
var anyText = rapid.OneOf(
	rapid.String(),
	rapid.StringOf(rapid.RuneFrom([]rune("\"\\{}[],: \n\t\x01\x1fnu0é"))),
	rapid.SampledFrom([]string{
		"", "NULL", "null", "t", "true", "12", `\u0041`, "2024-01-02T03:04:05Z", "2024-01-02 03:04:05",
	}),
)

func timestamps(zone string) *rapid.Generator[string] {
	return rapid.OneOf(
		rapid.Map(rapid.Int64Range(-62135596800e6, 253402300799e6), func(micros int64) string {
			return time.UnixMicro(micros).UTC().Format("2006-01-02 15:04:05.999999") + zone
		}),
		rapid.SampledFrom([]string{
			"infinity", "-infinity", "0044-03-15 12:00:00" + zone + " BC", "294276-12-31 23:59:59.5" + zone,
		}),
	)
}

// texts gives, for each kind of encoding, values as Postgres prints them.
var texts = map[string]*rapid.Generator[string]{
	"text": anyText,
	"int8": rapid.Map(rapid.Int64(), func(n int64) string { return strconv.FormatInt(n, 10) }),
	"bool": rapid.SampledFrom([]string{"t", "f"}),
	"float8": rapid.OneOf(rapid.SampledFrom([]string{"NaN", "Infinity", "-Infinity", "-0"}),
		rapid.Map(rapid.Float64(), func(f float64) string { return strconv.FormatFloat(f, 'g', -1, 64) })),
	"numeric":     rapid.StringMatching(`-?[1-9][0-9]{0,99}(\.[0-9]{1,30})?`),
	"timestamp":   timestamps(""),
	"timestamptz": timestamps("+00"),
}

var anyType = rapid.Custom(func(t *rapid.T) Type {
	names := []string{"text", "int8", "bool", "float8", "numeric", "timestamp", "timestamptz"}
	return Type{Name: rapid.SampledFrom(names).Draw(t, "name"), Modifier: -1, Array: rapid.Bool().Draw(t, "array")}
})

func drawValue(t *rapid.T, of Type) []byte {
	if rapid.IntRange(0, 7).Draw(t, "null") == 0 {
		return nil
	}
	if !of.Array {
		return []byte(texts[of.Name].Draw(t, "text"))
	}
	lengths := rapid.SliceOfN(rapid.IntRange(1, 3), 0, 3).Draw(t, "dimensions")
	if len(lengths) == 0 {
		return []byte("{}")
	}
	bounds := ""
	if len(lengths) == 1 && rapid.Bool().Draw(t, "bounds") {
		bounds = fmt.Sprintf("[0:%d]=", lengths[0]-1)
	}
	return []byte(bounds + drawArray(t, of.Element(), lengths))
}

// drawArray prints an array by the rules in Postgres's manual, apart from the code under test.
func drawArray(t *rapid.T, element Type, lengths []int) string {
	if len(lengths) == 0 {
		value := drawValue(t, element)
		switch text := string(value); {
		case value == nil:
			return "NULL"
		case text == "" || strings.ToUpper(text) == "NULL" || strings.ContainsAny(text, "{},\"\\ \t\n\r\v\f"):
			return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
		default:
			return text
		}
	}
	items := make([]string, lengths[0])
	for i := range items {
		items[i] = drawArray(t, element, lengths[1:])
	}
	return "{" + strings.Join(items, ",") + "}"
}

func drawTable(t *rapid.T) *Table {
	var columns []Column
	for _, name := range rapid.SliceOfNDistinct(anyText.Filter(func(s string) bool { return s != "" }), 2, 6, rapid.ID).
		Draw(t, "columns") {
		columns = append(columns, Column{Name: name, Type: anyType.Draw(t, "type")})
	}
	return mustTable(t, []string{columns[0].Name}, columns[1].Name, columns...)
}

func drawTuple(t *rapid.T, table *Table) Tuple {
	tuple := make(Tuple, len(table.Columns))
	for i, c := range table.Columns {
		tuple[i] = drawValue(t, c.Type)
	}
	return tuple
}

func toTuple(table *Table, row Row) (tuple Tuple) {
	for i, value := range row {
		tuple = append(tuple, table.Columns[i].Type.Text(value))
	}
	return tuple
}
