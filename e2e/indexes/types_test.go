package indexes_test

import "strings"

// A columnType has spellings that Postgres reads, some of equal values, and some that it refuses.
type columnType struct {
	sql       string
	spellings string
	// random, if set, is an SQL expression for more values.
	random string
	traits trait
}

type trait int

const (
	sorts trait = 1 << iota
	// words are sorted by code point, and take a prefix.
	words
	// filters is for a type whose first three spellings a where takes.
	filters
)

func (c columnType) spelled() []string { return strings.Split(c.spellings, "|") }

const randomMoment = `to_timestamp((random() - 0.7) * 2e11)`

var columnTypes = []columnType{
	{"int2", "7|-3|0|07| 7 |+7|-0|32767|x|1.5|", `(random() * 60000 - 30000)::int`, sorts | filters},
	{
		"int8", "7|-10|100|9223372036854775807|-9223372036854775808|9223372036854775808|007|1e3",
		`((random() - 0.5) * 10 ^ (random() * 18))::int8`, sorts | filters,
	},
	{
		"numeric", "1.5|-0.25|100|1.50|1.500|15e-1|100.00|1e2|0|-0|0.00|-0.250|.5|0.05|NaN|Infinity|-Infinity|1,5",
		`round(((random() - 0.5) * 10 ^ (random() * 30 - 10))::numeric, (random() * 12)::int)`, sorts | filters,
	},
	{
		"float4", "0.1|-2|16777216|16777217|0.10000000001|-0|0|1e10|NaN|-inf|1e50",
		`(random() - 0.5) * 1e5`, sorts | filters,
	},
	{
		"float8", "0.1|-2|1000|1e3|0.10000000001|-0|0|nan|Infinity|1e-320|x",
		`(random() - 0.5) * 10 ^ (random() * 60 - 30)`, sorts | filters,
	},
	{"money", "1234.5|-3|0|$1,234.50|1234.50|(3)|-$3.00|x", `((random() - 0.5) * 1e7)::numeric`, sorts | filters},
	{"bool", "true|false|t|yes|ON|0|F|maybe", "", sorts | filters},
	{
		"text", "ann|Ann|ann |a|a:b|a\\=b|é|a\x01|a\x01b|\U0010ffff|\ud7ff|%||z",
		`md5(random()::text)`, sorts | words | filters,
	},
	{"varchar(20)", "ann|Ann|ann |an|", "", sorts | words | filters},
	{"char(6)", "ab|AB|ab c|ab    |ab  | ab|", "", sorts | words | filters},
	{"public.citext", "Ann|bob|É|ann|ANN|ann |é|BOB|ΟΔΟΣ|οδος|οδοσ|İ|i|_|a", "", sorts | words | filters},
	{
		"uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|00000000-0000-0000-0000-000000000001|" +
			"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11|{a0eebc999c0b4ef8bb6d6bb9bd380a11}|a0eebc99",
		`md5(random()::text)::uuid`, sorts | filters,
	},
	{
		"date", "2030-01-31|1999-12-31|infinity|Jan 31 2030|20300131|2030-01-31T23:00:00-08:00|0044-03-15 BC|" +
			"12000-01-01|-infinity|2030-02-30", randomMoment + "::date", sorts | filters,
	},
	{
		"timestamp", "2030-01-31 10:00:00|2030-01-31T10:00:00.5|2030-01-31|2030-01-31 10:00|" +
			"2030-01-31T10:00:00+02:00|2030-01-31 10:00:00.500000|2030-01-31 10:00:00.4999999|" +
			"2030-01-30 24:00:00|infinity|noon",
		randomMoment + "::timestamp", sorts | filters,
	},
	{
		"timestamptz", "2030-01-31T10:00:00Z|2030-01-31 12:00:00.25+02|2030-01-31|2030-01-31 11:00:00+01:00|" +
			"2030-01-31 05:00 America/New_York|2030-01-31 10:00:00|0001-01-01T00:00:00+01:00|-infinity|" +
			"2030-01-31T10:00:00+16:00", randomMoment, sorts | filters,
	},
	{"time", "10:00:00|00:00:00|23:59:59|10:00|10 AM|10:00:00.5|10:00:00.25|24:00|25:00", "", sorts | filters},
	{"timetz", "10:00+02|08:00+00|10:00:00+02:00|08:00:00.5Z|03:30-05:30|23:00-11|00:30+14|x", "", sorts},
	{
		"interval", "1 day|24 hours|P1D|1 mon|30 days|720:00:00|-1 day|1 year|360 days|1 day -1 sec|0|1.5 sec|" +
			"-1 year 2 mons -3 days 04:05:06.7|soon",
		`make_interval(0, (random() * 9 - 4)::int, 0, (random() * 99 - 50)::int,
			0, 0, random() * 1e7 - 5e6)`, sorts,
	},
	{"bytea", `\x00ff|\x|\x00|\x00FF|\000\377|abc|\x616263|\xf`, `decode(md5(random()::text), 'hex')`, sorts | filters},
	{
		"inet", "10.0.0.1|10.0.0.2|9.255.0.1|10.0.0.1/32|10.0.0.1/8|10.0.0.0/8|10.0.0.0/9|10.128.0.0/9|::1|0:0::1|" +
			"::FFFF:10.0.0.1|2001:DB8::/32|10.0.0.256",
		`set_masklen('0.0.0.0'::inet + (random() * 4e9)::int8, (random() * 32)::int)`,
		sorts | filters,
	},
	{"cidr", "10.0.0.0/8|10/8|10|10.0.0.0/16|10.0.0.1|10.0.0.1/8", "", sorts},
	{"macaddr", "08:00:2b:01:02:03|0800.2B01.0203|ff:00:00:00:00:00|08", "", sorts},
	{"varbit", "101|B101|1010|10|x5|0101||2", "", sorts},
	{"pg_lsn", "0/16B3748|0/16b3748|00/016B3748|A/0|10/1|1", "", sorts},
	{"oid", "1|01|10|9|4294967295|x", "", sorts},
	{"public.mood", "sad|so so|glad", "", sorts | filters},
	{
		"jsonb",
		`{"a": 1, "b": [2]}|{"b":[2.0],"a":1.00}|{"a":0,"a":1,"b":[2]}|"1.0"|"1"|1.0|1|10|"\".50"|"\".5"|null|{`,
		"", 0,
	},
	{"int4range", "[1,3)|[1,2]|(0,3)|empty|[2,2)|(,)|[3,1)", "", 0},
	{"numrange", "[1.0,2.50)|[1,2.5)|[1,2.5]|[10,20.0)|1", "", 0},
	{"tstzmultirange", `{[2030-01-01,2030-01-02)}|{["2030-01-01 01:00+01",2030-01-02)}|{}|[`, "", 0},
	{"tsvector", "a b|b a a|'a':1 b|'", "", 0},
	{"text[]", `{a,b}|{"a", b}|{b,a}|{}|{NULL}|{"NULL"}|[0:1]={a,b}|[1:2]={a,b}|{{a},{b}}|a`, "", 0},
	{"numeric[]", `{1.0,2}|{1,2.00}|{10,2}|{1,NULL}|1`, "", 0},
	{"public.citext[]", `{Ann,"B c"}|{ann,"b C"}|{NULL}|{"NULL"}|{"null"}`, "", 0},
	{"char(3)[]", `{a,b}|{"a  ","b "}|{" a",b}|{""}|{"  "}`, "", 0},
}
