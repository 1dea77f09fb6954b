package rows_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// sample is a value in Postgres text, and the JSON of what each target holds for it.
// An empty expectation is the same as the one before it. A rule is the one that the target counts.
type sample struct {
	typ, text              string
	kafka                  string
	search, searchRule     string
	analytics, adjustedFor string
}

var hundredDigits = strings.Repeat("1234567890", 10)

var samples = []sample{
	{typ: "float8", text: "NaN", kafka: `"NaN"`, search: `null`, searchRule: "nulled", analytics: `"nan"`},
	{typ: "float8", text: "-Infinity", kafka: `"-Infinity"`, search: `null`, searchRule: "nulled", analytics: `"-inf"`},
	{typ: "float8", text: "0.30000000000000004", kafka: `0.30000000000000004`},
	{typ: "float4", text: "Infinity", kafka: `"Infinity"`, search: `null`, searchRule: "nulled", analytics: `"inf"`},
	{typ: "numeric", text: "NaN", kafka: `"NaN"`, search: `null`, searchRule: "nulled", adjustedFor: "nulled"},
	{
		typ: "numeric", text: "Infinity", kafka: `"Infinity"`, search: `null`, searchRule: "nulled",
		adjustedFor: "nulled",
	},
	{
		typ: "numeric", text: hundredDigits, kafka: `"` + hundredDigits + `"`, search: hundredDigits,
		searchRule: "rounded", analytics: `null`, adjustedFor: "nulled",
	},
	{
		typ: "numeric", text: "0." + hundredDigits, kafka: `"0.` + hundredDigits + `"`, search: "0." + hundredDigits,
		searchRule: "rounded",
		analytics:  "0." + hundredDigits[:29], adjustedFor: "rounded",
	},
	{typ: "int8", text: "9007199254740993", kafka: `9007199254740993`},
	{typ: "int8", text: "-9223372036854775808", kafka: `-9223372036854775808`},
	{
		typ: "date", text: "0044-03-15 BC", kafka: `"0044-03-15 BC"`, search: `"0001-01-01T00:00:00Z"`,
		searchRule: "clamped", analytics: `"1900-01-01"`, adjustedFor: "clamped",
	},
	{
		typ: "date", text: "infinity", kafka: `"infinity"`, search: `"9999-12-31T23:59:59.999999Z"`,
		searchRule: "clamped", analytics: `"2299-12-31"`, adjustedFor: "clamped",
	},
	{
		typ: "date", text: "12345-06-07", kafka: `"12345-06-07"`, search: `"9999-12-31T23:59:59.999999Z"`,
		searchRule: "clamped", analytics: `"2299-12-31"`, adjustedFor: "clamped",
	},
	{typ: "date", text: "9999-12-31", kafka: `"9999-12-31"`, analytics: `"2299-12-31"`, adjustedFor: "clamped"},
	{typ: "timestamptz", text: "2027-03-04 05:06:07.123456+00", kafka: `"2027-03-04T05:06:07.123456Z"`},
	{
		typ: "timestamptz", text: "-infinity", kafka: `"-infinity"`, search: `"0001-01-01T00:00:00Z"`,
		searchRule: "clamped",
		analytics:  `"1900-01-01T00:00:00.000000Z"`, adjustedFor: "clamped",
	},
	{
		typ: "timestamptz", text: "0044-03-15 12:00:00+00 BC", kafka: `"0044-03-15 12:00:00+00 BC"`,
		search: `"0001-01-01T00:00:00Z"`, searchRule: "clamped",
		analytics: `"1900-01-01T00:00:00.000000Z"`, adjustedFor: "clamped",
	},
	{
		typ: "timestamp", text: "12345-06-07 08:09:10", kafka: `"12345-06-07 08:09:10"`,
		search: `"9999-12-31T23:59:59.999999Z"`, searchRule: "clamped",
		analytics: `"2299-12-31T23:59:59.999999Z"`, adjustedFor: "clamped",
	},
	{typ: "int4[]", text: "{1,NULL,3}", kafka: `[1,null,3]`},
	{
		typ: "int4[]", text: "{{1,2},{3,NULL}}", kafka: `[[1,2],[3,null]]`, searchRule: "flattened",
		analytics: `[1,2,3,null]`, adjustedFor: "flattened",
	},
	{
		typ: "int4[]", text: "[0:1]={7,8}", kafka: `"[0:1]={7,8}"`, search: `[7,8]`, searchRule: "rebased",
		adjustedFor: "rebased",
	},
	{typ: "text[]", text: `{"NULL",NULL,"","a,\"b\\",é}`, kafka: `["NULL",null,"","a,\"b\\","é"]`},
	{typ: "text", text: "café\t\"\\\n\x01", kafka: `"café\t\"\\\n\u0001"`},
	{typ: "text", text: "", kafka: `""`},
	{typ: "bool", text: "f", kafka: `false`},
	{typ: "public.mood", text: "so so", kafka: `"so so"`},
	{typ: "public.positive", text: "9007199254740993", kafka: `9007199254740993`},
	{typ: "public.citext", text: "MiXed", kafka: `"MiXed"`},
	{typ: "tstzrange", text: `["2027-03-04 05:06:07+00",infinity)`, kafka: `"[\"2027-03-04 05:06:07+00\",infinity)"`},
	{typ: "int4range", text: "empty", kafka: `"empty"`},
	{
		typ: "interval", text: "-1 years -2 mons +3 days -04:05:06.789",
		kafka: `"-1 years -2 mons +3 days -04:05:06.789"`,
	},
	{typ: "bytea", text: `\x00017f5c`, kafka: `"\\x00017f5c"`, analytics: `"\u0000\u0001\u007f\\"`},
	{
		typ: "money", text: "-$92,233,720,368,547,758.08", kafka: `"-$92,233,720,368,547,758.08"`,
		analytics: `-92233720368547758.08`,
	},
}

func sampleColumn(i int) string { return fmt.Sprint("c", i) }

// newSamples has a table with a column for each sample. The second shard prints values in other ways, and is in LATIN1.
func newSamples(t *testing.T) *pipeline {
	schema := `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('so so');
		CREATE DOMAIN positive AS bigint CHECK (VALUE > 0);
		CREATE TABLE samples (tenant int PRIMARY KEY, kind text DEFAULT 'sample'`
	var columns []string
	for i, s := range samples {
		schema += ", " + sampleColumn(i) + " " + s.typ
		columns = append(columns, sampleColumn(i))
	}
	schema += ")"
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: schema, Tables: `{samples: {shard_key: tenant}}`,
		Indexes: `{by_kind: {table: samples, columns: [kind], include: ` + asJSON(t, columns) + `}}`,
	}).onEveryTarget()
	p.s2 = p.AddShard(nil, stacktest.Encoding("LATIN1"))
	p.s2.Exec(schema)
	for _, setting := range []string{
		`DateStyle = 'SQL, DMY'`, `TimeZone = 'Asia/Kathmandu'`, `bytea_output = escape`, `extra_float_digits = -3`,
		`IntervalStyle = sql_standard`,
	} {
		p.s2.Exec(`ALTER DATABASE ` + quoted(p.s2.Name) + ` SET ` + setting)
	}
	return p
}

func insertSamples(t *testing.T, shard *rig.Database, tenant int) {
	sql := fmt.Sprintf(`INSERT INTO samples VALUES (%d, DEFAULT`, tenant)
	for _, s := range samples {
		sql += ", $v$" + s.text + "$v$"
	}
	require.NoError(t, shard.WithPlainOutput(func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), sql+")")
		return err
	}))
}

func TestExtremeValuesAreExactInKafkaAndFollowEachTargetsRules(t *testing.T) {
	t.Parallel()
	p := newSamples(t)
	insertSamples(t, p.s1, 1)
	insertSamples(t, p.s2, 2)
	process := p.Up()
	insertSamples(t, p.s1, 3)
	insertSamples(t, p.s2, 4)
	p.Wait()

	changes := p.Changes("samples")
	ways, rows := map[string]bool{}, map[string]bool{}
	for _, change := range changes {
		_, row, _ := strings.Cut(string(change.Value), `"kind"`)
		row, _, _ = strings.Cut(row, `,"op"`)
		ways[change.Source.Shard+change.Op], rows[row] = true, true
	}
	require.Len(t, ways, 4)
	require.Len(t, rows, 1, "stream and backfill give the same bytes on both shards")

	documents, analysed := p.Documents("samples", ""), p.Analytics(`SELECT * FROM `+p.View("samples"))
	matches := process.Lookup("by_kind", "sample", "rows=true").Matches
	require.Equal(t, []int{4, 4, 4}, []int{len(documents), len(analysed), len(matches)})
	for i, s := range samples {
		column, what := sampleColumn(i), s.typ+" "+s.text
		assert.Equal(t, parse(t, s.kafka), changes[0].After[column], "Kafka: "+what)
		assert.True(t, p.castsBack(column, s.typ, changes[0].After[column]), "cast back: "+what)
		for n := range 4 {
			assert.True(t, p.castsBack(column, s.typ, matches[n].Include[column]), "index: %s is %v",
				what, matches[n].Include[column])
			assert.Equal(t, matches[n].Include[column], matches[n].Row[column], "rows=true: "+what)
			assert.Equal(t, parse(t, cmp.Or(s.search, s.kafka)), documents[n][column], "search: "+what)
			assert.Equal(t, parse(t, cmp.Or(s.analytics, s.search, s.kafka)), analysed[n][column], "analytics: "+what)
		}
		own := documents[0]["_shardstream"].(rig.Row)
		assert.Equal(t, s.searchRule != "", slices.Contains(own["misfits"].([]any), any(column)), "misfit: "+what)
		if s.searchRule != "" {
			assert.Positive(t, process.Metric(`shardstream_search_misfits_total{rule="`+s.searchRule+`"`), what)
		}
		if s.searchRule != "" && s.searchRule != "flattened" {
			assert.Equal(t, s.text, own["exact"].(rig.Row)[column])
		}
		adjusted := `shardstream_analytics_values_adjusted_total{column="` + column + `"`
		if s.adjustedFor == "" {
			assert.Zero(t, process.Metric(adjusted), what)
		} else {
			assert.Positive(t, process.Metric(adjusted+`,rule="`+s.adjustedFor+`"`), what)
		}
	}
	require.Len(t, p.Documents("samples", `{"term": {"c8": 9007199254740993}}`), 4)
	require.Empty(t, p.Documents("samples", `{"term": {"c8": 9007199254740992}}`))
}

// castsBack tells whether Postgres reads a decoded JSON value as the very one that the first shard holds.
func (p *pipeline) castsBack(column, typ string, value any) (same bool) {
	require.NoError(p.t, p.s1.WithPlainOutput(func(tx pgx.Tx) error {
		return tx.QueryRow(p.t.Context(), fmt.Sprintf(`SELECT %s::text = $1::text::%s::text FROM samples LIMIT 1`,
			column, typ), literal(value)).Scan(&same)
	}))
	return same
}

func literal(value any) string {
	list, isArray := value.([]any)
	if !isArray {
		return fmt.Sprint(value)
	}
	var elements []string
	for _, element := range list {
		switch element := element.(type) {
		case nil:
			elements = append(elements, "NULL")
		case string:
			elements = append(elements, `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(element)+`"`)
		default:
			elements = append(elements, literal(element))
		}
	}
	return "{" + strings.Join(elements, ",") + "}"
}

func parse(t *testing.T, text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&value), text)
	return value
}

func TestDatabaseWithNoDeclaredEncodingIsRefused(t *testing.T) {
	t.Parallel()
	p := newItems(t, 1)
	p.s2 = p.AddShard(nil, stacktest.Encoding("SQL_ASCII"))
	p.s2.Exec(itemsSchema)
	for _, command := range []string{"check", "setup"} {
		outcome := p.Try(command)
		require.Equal(t, 1, outcome.Status)
		require.Contains(t, outcome.Output(), "SQL_ASCII")
	}
	p.requireUntouched()
}
