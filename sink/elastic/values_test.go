package elastic

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

type valueCase struct {
	typ, text string
	// holds is the field's JSON in _source. If it is empty, the text is.
	holds, rule string
	// finds is a query for the row, in which @ stands for the field.
	finds string
}

func nest(depth int, leaf string) string {
	return strings.Repeat(`{"a": `, depth) + leaf + strings.Repeat("}", depth)
}

func valueCases() []valueCase {
	const first, last = `"0001-01-01T00:00:00Z"`, `"9999-12-31T23:59:59.999999Z"`
	digits, long := strings.Repeat("1234567890", 10), strings.Repeat("word ", 20_000)+"needle"
	longKey, longestLeaf := strings.Repeat("k", maxJSONKey), strings.Repeat("v", maxJSONLeaf)
	var keys []string
	for i := range 5000 {
		keys = append(keys, fmt.Sprintf(`"k%d": %d`, i, i))
	}
	return []valueCase{
		{typ: "int8", text: "9007199254740992"},
		{typ: "int8", text: "9007199254740993", finds: `{"term":{"@":9007199254740993}}`},
		{typ: "int8", text: "-9223372036854775808", finds: `{"range":{"@":{"lt":0}}}`},
		{typ: "bool", text: "t", holds: "true", finds: `{"term":{"@":true}}`},
		{typ: "float8", text: "1.5e+300", finds: `{"range":{"@":{"gt":1}}}`},
		{typ: "float8", text: "NaN", holds: "null", rule: "nulled"},
		{typ: "float4", text: "-Infinity", holds: "null", rule: "nulled"},
		{typ: "numeric", text: "12.50", finds: `{"term":{"@":12.5}}`},
		{typ: "numeric", text: "0.25000000000000000000"},
		{typ: "numeric", text: "9007199254740993", rule: "rounded"},
		{typ: "numeric", text: digits, rule: "rounded", finds: `{"range":{"@":{"gt":1e99}}}`},
		{typ: "numeric", text: "0." + strings.Repeat("3", 2000), holds: "0.3333333333333333", rule: "rounded"},
		{typ: "numeric", text: strings.Repeat(digits, 4), holds: "null", rule: "nulled"},
		{typ: "numeric", text: "NaN", holds: "null", rule: "nulled"},
		{typ: "numeric", text: "-Infinity", holds: "null", rule: "nulled"},
		{typ: "date", text: "9999-12-31", holds: `"9999-12-31"`},
		{
			typ: "date", text: "0044-03-15 BC", holds: first, rule: "clamped",
			finds: `{"range":{"@":{"lt":"1000-01-01"}}}`,
		},
		{typ: "date", text: "12000-01-01", holds: last, rule: "clamped"},
		{typ: "timestamp", text: "0001-01-01 00:00:00", holds: `"0001-01-01T00:00:00"`},
		{typ: "timestamp", text: "-infinity", holds: first, rule: "clamped"},
		{
			typ: "timestamptz", text: "2027-01-02 10:00:00.123456+00", holds: `"2027-01-02T10:00:00.123456Z"`,
			finds: `{"term":{"@":"2027-01-02T10:00:00.123Z"}}`,
		},
		{typ: "timestamptz", text: "0044-03-15 12:00:00+00 BC", holds: first, rule: "clamped"},
		{
			typ: "timestamptz", text: "infinity", holds: last, rule: "clamped",
			finds: `{"range":{"@":{"gt":"3000-01-01"}}}`,
		},
		{typ: "text", text: "Line \"one\"\nÉté", holds: `"Line \"one\"\nÉté"`, finds: `{"match":{"@":"été"}}`},
		{typ: "text", text: long, holds: `"` + long + `"`, rule: "unfilterable", finds: `{"match":{"@":"needle"}}`},
		{
			typ: "text", text: strings.Repeat("界", maxKeyword), holds: `"` + strings.Repeat("界", maxKeyword) + `"`,
			finds: `{"prefix":{"@.keyword":"界"}}`,
		},
		{typ: "public.mood", text: "Very Happy", holds: `"Very Happy"`, finds: `{"term":{"@.keyword":"Very Happy"}}`},
		{typ: "interval", text: "1 day", holds: `"1 day"`, finds: `{"term":{"@":"1 day"}}`},
		{
			typ: "bytea", text: `\x` + strings.Repeat("ab", 40_000), holds: `"\\x` + strings.Repeat("ab", 40_000) + `"`,
			rule: "unfilterable",
		},
		{typ: "int4[]", text: "{}", holds: "[]"},
		{typ: "int4[]", text: "{1,NULL}", holds: "[1,null]"},
		{
			typ: "int4[]", text: "{{2,3},{4,NULL}}", holds: "[[2,3],[4,null]]", rule: "flattened",
			finds: `{"term":{"@":4}}`,
		},
		{typ: "int4[]", text: "[0:1]={7,8}", holds: "[7,8]", rule: "rebased", finds: `{"term":{"@":8}}`},
		{typ: "text[]", text: `[-1:0]={"a=b, c",d}`, holds: `["a=b, c","d"]`, rule: "rebased"},
		{typ: "numeric[]", text: "{1.10,NaN}", holds: "[1.10,null]", rule: "nulled"},
		{
			typ: "jsonb[]", text: `{"{\"a\": 1}",NULL,"[{\"b\": 2}]",3}`, holds: `[{"a":1},null,[{"b":2}],{"value":3}]`,
			rule: "wrapped", finds: `{"term":{"@.b":"2"}}`,
		},
		{typ: "jsonb", text: "{" + strings.Join(keys, ", ") + "}", finds: `{"term":{"@.k4999":"4999"}}`},
		{typ: "jsonb", text: `{"x": 1}`, finds: `{"term":{"@.x":"1"}}`},
		{
			typ: "jsonb", text: `{"x": {"y": [true, null, [], {"z": "deep"}]}, "after": "list"}`,
			finds: `{"term":{"@.x.y.z":"deep"}}`,
		},
		{
			typ: "jsonb", text: `{"": 1, ".": 2, "p": 3, "p.q": "dotted", "_id": {"": {}}}`,
			finds: `{"term":{"@.p.q":"dotted"}}`,
		},
		{typ: "jsonb", text: `[{"sku": "A"}, {"sku": "B"}]`, finds: `{"term":{"@.sku":"B"}}`},
		{typ: "jsonb", text: `[]`},
		{
			typ: "jsonb", text: `"bare"`, holds: `{"value":"bare"}`, rule: "wrapped",
			finds: `{"term":{"@.value":"bare"}}`,
		},
		{typ: "jsonb", text: `null`, holds: `{"value":null}`, rule: "wrapped"},
		{typ: "jsonb", text: `[1, {"a": 2}]`, holds: `{"value":[1,{"a":2}]}`, rule: "wrapped"},
		{typ: "jsonb", text: strings.ReplaceAll(nest(maxJSONDepth, `"`+longestLeaf+`"`), `"a"`, `"`+longKey+`"`)},
		{typ: "jsonb", text: nest(500, "1"), holds: nest(maxJSONDepth, "null"), rule: "pruned"},
		{typ: "jsonb", text: nest(10_001, "1"), holds: "null", rule: "nulled"},
		{typ: "jsonb", text: `{"big": "` + long + `", "n": ` + strings.Repeat(digits, 20) + `, "k` + longKey +
			`": 1, "small": "kept"}`,
			holds: `{"big":null,"n":null,"small":"kept"}`, rule: "pruned", finds: `{"term":{"@.small":"kept"}}`},
		{typ: "json", text: "{\"a\": 1,\n \"a\": 2.50}", holds: `{"a":2.50}`},
		{typ: "json", text: `{"a\u0000": 1}`, holds: `{}`, rule: "pruned"},
	}
}

func TestEveryValueIsIndexedByItsRule(t *testing.T) {
	t.Parallel()
	cases, columns := valueCases(), []string{"tenant int8", "id int8"}
	fieldOf := func(c valueCase) string { return strings.NewReplacer("[]", "s", ".", "_").Replace(c.typ) }
	for _, c := range cases {
		if column := fieldOf(c) + " " + c.typ; !slices.Contains(columns, column) {
			columns = append(columns, column)
		}
	}
	f := newFixture(t, sinktest.Table("values", columns...), config.SearchTable{})
	var changes []*sink.Change
	misfits := map[string]float64{}
	for rule := range searchRules.Names() {
		misfits[rule] = counted(t, misfitValues.WithLabelValues("values", rule))
	}
	for i, c := range cases {
		tuple := make(schema.Tuple, len(columns))
		tuple[0], tuple[1], tuple[f.table.Index(fieldOf(c))] = []byte("1"), []byte(strconv.Itoa(i)), []byte(c.text)
		changes = append(changes, f.change(nil, tuple))
		misfits[c.rule]++
	}
	f.write(changes...)
	f.expectDeadLetters()

	for i, c := range cases {
		id, field, name := fmt.Sprint("1:", i), fieldOf(c), fmt.Sprintf("%s %.40s", c.typ, c.text)
		source := f.source(id)
		if c.holds == "" {
			c.holds = c.text
		}
		assert.True(t, assert.ObjectsAreEqual(decode[any](t, []byte(c.holds)), source[field]), "%s: holds %.80v",
			name, source[field])
		own := source[metadataField].(object)
		switch c.rule {
		case "":
			assert.Nil(t, own["misfits"], name)
		case "flattened", "unfilterable":
			assert.Equal(t, []any{field}, own["misfits"], name)
			assert.Empty(t, own["exact"], name)
		default:
			assert.Equal(t, []any{field}, own["misfits"], name)
			assert.Equal(t, object{field: c.text}, own["exact"], name)
		}
		if c.finds != "" {
			f.expect(strings.ReplaceAll(c.finds, "@", field), id)
		}
	}
	for rule := range searchRules.Names() {
		assert.Equal(t, misfits[rule], counted(t, misfitValues.WithLabelValues("values", rule)), rule)
	}
	f.expectAudited(changes...)
}

func TestEncodingARowAllocatesNothing(t *testing.T) {
	table := sinktest.Table("orders", "tenant int8", "id int8", "note text", "total numeric", "at timestamptz",
		"tags jsonb")
	change := sinktest.Change(table, 1, nil, sinktest.Text("1", "2", "a note", "12.50", "2027-01-02 10:00:00+00", "{}"))
	e, err := new(Target).encoderFor(sink.View{}, table)
	require.NoError(t, err)
	row, buffer := &write{Change: change, encoder: e, identity: "1:2"}, make([]byte, 0, 1024)
	var doc document
	require.Zero(t, testing.AllocsPerRun(100, func() { doc.append(buffer, row) }))
}

func FuzzJSONAlwaysFitsAFlatField(f *testing.F) {
	for _, seed := range []string{
		`{"a": [1, "x\"]", {"b": null}]}`, `"s"`, `[{}, 1]`, nest(40, "1"), `{"` + strings.Repeat("k", 600) + `": 1}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		withinLimits([]byte(text))
		if !json.Valid([]byte(text)) {
			return
		}
		canonical, jsonb := mustJSON(decode[any](t, []byte(text))), schema.Type{Name: "jsonb"}
		if strings.Contains(string(canonical), `\u0000`) {
			return // jsonb cannot hold it
		}
		encoded, _ := jsonEncoder(jsonb, true)(nil, jsonb.AppendJSON(nil, canonical))
		var again rules
		require.True(t, onlyObjects(prune(decode[any](t, encoded), -1, &again)))
		require.Zero(t, again)
	})
}

func FuzzMembersAgreeWithTheStandardDecoder(f *testing.F) {
	f.Add(`{"a": {"b": [1, "}"]}, "c:\"": "x,y" , "":null}`)
	f.Fuzz(func(t *testing.T, text string) {
		digest([]byte(text))
		var want map[string]json.RawMessage
		if !strings.HasPrefix(text, "{") || json.Unmarshal([]byte(text), &want) != nil {
			return
		}
		got := map[string]json.RawMessage{}
		for name, value := range members([]byte(text)) {
			got[decode[string](t, []byte(`"`+string(name)+`"`))] = value
		}
		require.Equal(t, want, got)
	})
}

const searchRules = nulled | rounded | clamped | managed.Rebased | wrapped | pruned | flattened | unfilterable
