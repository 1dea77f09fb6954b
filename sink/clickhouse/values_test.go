package clickhouse

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// counted gives the values of a counter's series that have all these labels, by their last label.
func counted(t *testing.T, name string, labels map[string]string) map[string]float64 {
	families, err := telemetry.Registry.Gather()
	require.NoError(t, err)
	counts := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			matches, other := family.GetName() == "shardstream_"+name, ""
			for _, label := range metric.GetLabel() {
				if wanted, given := labels[label.GetName()]; given {
					matches = matches && wanted == label.GetValue()
				} else {
					other = label.GetValue()
				}
			}
			if matches {
				counts[other] = metric.GetCounter().GetValue()
			}
		}
	}
	return counts
}

func TestStoresEachValueExactlyOrByACountedRule(t *testing.T) {
	t.Parallel()
	hundredDigits := strings.Repeat("1234567890", 10)
	const timestamp = "DateTime64(6, 'UTC')"
	cases := []struct {
		source                  schema.Type
		chosen                  string
		value, typ, shown, rule string
	}{
		{typeOf("bool"), "", "t", "Bool", "true", ""},
		{typeOf("int2"), "", "-32768", "Int16", "-32768", ""},
		{typeOf("int4"), "", null, "Int32", `\N`, ""},
		{typeOf("int8"), "", "-9223372036854775808", "Int64", "-9223372036854775808", ""},
		{typeOf("int8"), "", "9007199254740993", "Int64", "9007199254740993", ""},
		{typeOf("oid"), "", "4294967295", "Int64", "4294967295", ""},
		{typeOf("float4"), "", "0.1", "Float32", "0.1", ""},
		{typeOf("float8"), "", "NaN", "Float64", "nan", ""},
		{typeOf("float8"), "", "-Infinity", "Float64", "-inf", ""},
		{typeOf("float8"), "", "1.5e+300", "Float64", "1.5e300", ""},
		{numeric(12, 2), "", "-9999999999.99", "Decimal(12, 2)", "-9999999999.99", ""},
		{numeric(12, 2), "", "NaN", "Decimal(12, 2)", `\N`, "nulled"},
		{
			numeric(30, 4), "", "-12345678901234567890123456.7891", "Decimal(30, 4)",
			"-12345678901234567890123456.7891", "",
		},
		{numeric(5, -2), "", "9999900", "Decimal(7, 0)", "9999900", ""},
		{numeric(3, 5), "", "0.00999", "Decimal(5, 5)", "0.00999", ""},
		{numeric(100, 0), "", hundredDigits, "String", hundredDigits, ""},
		{typeOf("numeric"), "", "-0.33333333333333333333", "Decimal(76, 30)", "-0.33333333333333333333", ""},
		{
			typeOf("numeric"), "", "0." + strings.Repeat("6", 31), "Decimal(76, 30)",
			"0." + strings.Repeat("6", 29) + "7", "rounded",
		},
		{typeOf("numeric"), "", hundredDigits, "Decimal(76, 30)", `\N`, "nulled"},
		{typeOf("numeric"), "", "Infinity", "Decimal(76, 30)", `\N`, "nulled"},
		{typeOf("money"), "", "-$92,233,720,368,547,758.08", "Decimal(19, 2)", "-92233720368547758.08", ""},
		{typeOf("date"), "", "1969-07-20", "Date32", "1969-07-20", ""},
		{typeOf("date"), "", "9999-12-31", "Date32", "2299-12-31", "clamped"},
		{typeOf("date"), "", "0044-03-15 BC", "Date32", "1900-01-01", "clamped"},
		{typeOf("date"), "", "12345-01-01", "Date32", "2299-12-31", "clamped"},
		{typeOf("timestamptz"), "", "2290-02-03 04:05:06.789+00", timestamp, "2290-02-03 04:05:06.789000", ""},
		{typeOf("timestamp"), "", "1969-12-31 23:59:59.999999", timestamp, "1969-12-31 23:59:59.999999", ""},
		{typeOf("timestamptz"), "", "infinity", timestamp, "2299-12-31 23:59:59.999999", "clamped"},
		{typeOf("timestamptz"), "", "-infinity", timestamp, "1900-01-01 00:00:00.000000", "clamped"},
		{typeOf("timestamptz"), "", "2000-01-01 00:00:00+00 BC", timestamp, "1900-01-01 00:00:00.000000", "clamped"},
		{
			typeOf("uuid"), "", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "UUID",
			"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "",
		},
		{typeOf("text"), "", "", "String", "", ""},
		{typeOf("jsonb"), "", `{"a": "é\n"}`, "String", `{"a": "é\\n"}`, ""},
		{typeOf("bytea"), "", `\x410042`, "String", `A\0B`, ""},
		{typeOf("interval"), "", "1 mon -2 days", "String", "1 mon -2 days", ""},
		{typeOf("public.mood"), "", "happy", "String", "happy", ""},
		{typeOf("box[]"), "", "{(1,1),(0,0);(2,2),(1,1)}", "String", "{(1,1),(0,0);(2,2),(1,1)}", ""},
		{typeOf("int4[]"), "", "{1,NULL,3}", "[]Int32", "[1,NULL,3]", ""},
		{typeOf("int4[]"), "", "{}", "[]Int32", "[]", ""},
		{typeOf("int4[]"), "", null, "[]Int32", "[]", "emptied"},
		{typeOf("int4[]"), "", "{{1,2},{3,4}}", "[]Int32", "[1,2,3,4]", "flattened"},
		{typeOf("text[]"), "", `[0:2]={"a=b,",NULL,"NULL"}`, "[]String", "['a=b,',NULL,'NULL']", "rebased"},
		{typeOf("date[]"), "", "{2020-01-02,infinity}", "[]Date32", "['2020-01-02','2299-12-31']", "clamped"},
		{typeOf("int4[]"), "String", "{{1,2},{3,4}}", "String", "{{1,2},{3,4}}", ""},
		{typeOf("date"), "String", "9999-12-31", "String", "9999-12-31", ""},
		{typeOf("int4"), "UInt8", "255", "UInt8", "255", ""},
		{typeOf("float8"), "Decimal(9, 6)", "1.5e-05", "Decimal(9, 6)", "0.000015", ""},
		{typeOf("numeric"), "Float64", "1.50", "Float64", "1.5", ""},
		{typeOf("int8"), "Float64", "9007199254740993", "Float64", "9007199254740992", "rounded"},
		{
			typeOf("timestamptz"), "DateTime", "2020-01-02 03:04:05.9+00", "DateTime('UTC')", "2020-01-02 03:04:05",
			"rounded",
		},
		{
			typeOf("timestamptz"), "DateTime64(3, 'Asia/Tokyo')", "2020-01-02 03:04:05.9+00",
			"DateTime64(3, 'Asia/Tokyo')", "2020-01-02 12:04:05.900", "",
		},
		{typeOf("timestamp"), "Date", "2149-06-06 00:00:00", "Date", "2149-06-06", ""},
	}
	columns, values, settings := []schema.Column{id}, []string{"1"}, config.AnalyticsTable{Types: map[string]string{}}
	for _, c := range cases {
		name := stacktest.Name("v")
		columns, values = append(columns, col(name, c.source)), append(values, c.value)
		if c.chosen != "" {
			settings.Types[name] = c.chosen
		}
	}
	f := newFixture(t, settings, shapeOf(t, columns...))
	change := f.created(1, values...)
	f.apply(change)

	lines := ask(t, "SELECT * EXCEPT id FROM "+f.publicName("t")+" FORMAT TSVWithNamesAndTypes")
	require.Len(t, lines, 3)
	types, shown := strings.Split(strings.ReplaceAll(lines[1], `\`, ""), "\t"), strings.Split(lines[2], "\t")
	for i, c := range cases {
		typ, rules := "Nullable("+c.typ+")", map[string]float64{}
		if element, array := strings.CutPrefix(c.typ, "[]"); array {
			typ = "Array(Nullable(" + element + "))"
		}
		if c.rule != "" {
			rules[c.rule] = 1
		}
		assert.Equal(t, typ, types[i], c)
		assert.Equal(t, c.shown, shown[i], c)
		assert.Equal(t, rules, counted(t, "analytics_values_adjusted_total",
			map[string]string{"table": "t", "column": columns[i+1].Name}), c)
	}
	f.requireAudited(change)
}

func TestKeysOfEveryTypeStayApartAndAreAudited(t *testing.T) {
	t.Parallel()
	keys := []struct {
		source      schema.Type
		one, second string
	}{
		{typeOf("text"), `a:b\`, ""},
		{typeOf("numeric"), "1.0", "1.00"},
		{numeric(6, 2), "1.50", "-2.00"},
		{typeOf("float8"), "0", "-0"},
		{typeOf("bool"), "t", "f"},
		{typeOf("bytea"), `\x00ff`, `\x`},
		{typeOf("uuid"), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"},
		{typeOf("date"), "2020-01-10", "1900-01-01"},
		{typeOf("timestamptz"), "2020-01-02 03:04:10+00", "2020-01-02 03:04:10.00001+00"},
		{typeOf("int4[]"), "{1,2}", "{{1},{2}}"},
	}
	var columns []schema.Column
	var names, first []string
	for i, key := range keys {
		names, first = append(names, fmt.Sprint("k", i)), append(first, key.one)
		columns = append(columns, col(names[i], key.source))
	}
	shape, err := schema.NewTable("t", columns, names, names[0])
	require.NoError(t, err)
	f := newFixture(t, config.AnalyticsTable{}, shape)
	changes := []*sink.Change{f.created(0, first...)}
	for i, key := range keys {
		values := append([]string{}, first...)
		values[i] = key.second
		changes = append(changes, f.created(int64(i+1), values...))
	}
	f.apply(changes...)
	f.requireAudited(changes...)
}

func TestAnyNameWorksAndNeverBecomesSQL(t *testing.T) {
	t.Parallel()
	names := []string{"key; --", "Mixed", "mixed", "a.b", "a.c", "`", `\`, "'", `"`, "?", "$1", "@p", "{x:y}", "größe",
		"a b\n", "*", "null", "select",
		"_version", "_deleted", "_key", "_part", "_row_exists", "_x612e62", "stored", "stored.Mixed", "c0", "c5",
		"batch", "Mixed.null"}
	var columns []schema.Column
	var values, shown []string
	for i, name := range names {
		columns, values, shown = append(columns, col(name, typeOf("int4"))), append(values, fmt.Sprint(i)),
			append(shown, fmt.Sprint(i))
		if strings.HasPrefix(name, "a.") {
			columns[i].Type.Array = true
			values[i], shown[i] = "{"+strings.Repeat("1,", i)+"1}", "["+strings.Repeat("1,", i)+"1]"
		}
	}
	shape, err := schema.NewTable("sales.\"Ö.`r\\d'?{x:y}$1\"", columns, []string{"c0"}, names[0])
	require.NoError(t, err)
	f := newFixture(t, config.AnalyticsTable{
		OrderBy: []string{"{x:y}", `"_version" + größe`, "c5"}, PartitionBy: "`\\\\` % 2",
	}, shape)
	change := f.reread(1, values...)
	f.apply(change)
	require.Equal(t, []string{strings.Join(shown, "\t")},
		f.rows(list(names, identifier), "WHERE `_deleted` > 0 AND `{x:y}` > 0"))
	require.Equal(t, []string{strings.Join(shown, "\t")}, ask(t, "SELECT * FROM "+f.publicName(shape.Name)))
	f.requireAudited(change)
	f.applySweeps(sink.Sweep{Below: 2, Keys: []string{"0", "'"}})
	require.Empty(t, f.rows("c0"))
}
