// Package form compares values as Postgres does, given only their text.
//
// Two equal values of a type can print differently, as 1.0 and 1.00 do, and a caller can spell one in many more ways.
// A Form turns a caller's spelling into printed text (read.go), printed text into a canonical one that is the same for
// equal values (canonical.go), and that into bytes which sort as the values do (order.go).
//
// Indexes store what this package makes. So a change to a form's canonical text or order needs a new name for it.
package form

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// Form is how the values of some types compare. Types that compare alike, such as int4 and int8, share one.
type Form struct {
	// Name is a key of kinds.
	Name  string `json:"name"`
	Array bool   `json:"array,omitempty"`
	// Labels has an enum's labels in their order. It is only set in a form that sorts.
	Labels []string `json:"labels,omitempty"`
}

// Text compares the printed bytes.
var Text = Form{Name: "text"}

// kind is what a Form's name stands for.
type kind struct {
	// sql is the type by which Postgres reads a spelling that parse does not know. It is empty if any text is a value.
	sql string
	// parse, if set, reads the usual spellings. It gives text that canonical takes, and that Postgres reads alike.
	parse func(spelling string) (printed string, known bool)
	// canonical is nil if equal values print alike. It does not write to its argument.
	canonical func(printed []byte) []byte
	// order is nil if the values cannot be sorted here. No result of it is the start of another.
	order func(dst, canonical []byte) []byte
}

var kinds = map[string]*kind{
	"text":           {order: orderText},
	"bpchar":         {canonical: trimPadding, order: orderText},
	"citext":         {canonical: LowerRunes, order: orderText},
	"citext-ascii":   {canonical: lowerASCII, order: orderText},
	"citext-turkish": {canonical: lowerTurkish, order: orderText},
	"citext-full":    {canonical: lowerFully, order: orderText},

	"integer": {sql: "int8", parse: ParseInteger, order: orderDecimal},
	"numeric": {sql: "numeric", parse: parseDecimal, canonical: trimZeros, order: orderDecimal},
	"money":   {sql: "money", parse: parseMoney, canonical: plainAmount, order: orderDecimal},
	"float4":  {sql: "float4", parse: parseFloat(32), canonical: shortestFloat(32), order: orderFloat},
	"float8":  {sql: "float8", parse: parseFloat(64), canonical: shortestFloat(64), order: orderFloat},
	"oid":     {sql: "oid", order: orderDecimal},

	"date":        {sql: "date", parse: parseTime(printDate), order: orderTimestamp},
	"timestamp":   {sql: "timestamp", parse: parseTime(printTimestamp), order: orderTimestamp},
	"timestamptz": {sql: "timestamptz", parse: parseTime(printTimestamptz), order: orderTimestamp},
	"time":        {sql: "time", parse: parseClock, order: orderText},
	"timetz":      {sql: "timetz", order: orderZonedClock},
	"interval":    {sql: "interval", canonical: intervalMicroseconds, order: orderDecimal},

	"bool":     {sql: "bool", parse: parseBool, order: orderText},
	"uuid":     {sql: "uuid", parse: ParseUUID, order: orderText},
	"bytea":    {sql: "bytea", parse: parseBytes, order: orderText},
	"inet":     {sql: "inet", parse: parseHost, order: orderNetwork},
	"cidr":     {sql: "cidr", order: orderNetwork},
	"macaddr":  {sql: "macaddr", order: orderText},
	"macaddr8": {sql: "macaddr8", order: orderText},
	"varbit":   {sql: "varbit", order: orderText},
	"pg_lsn":   {sql: "pg_lsn", order: orderLSN},
	"char":     {sql: "char", order: orderText},

	"jsonb":         {sql: "jsonb", canonical: trimZeros},
	"numrange":      {sql: "numrange", canonical: trimZeros},
	"nummultirange": {sql: "nummultirange", canonical: trimZeros},
}

func init() {
	for name := range strings.FieldsSeq(`int4range int8range daterange tsrange tstzrange
		int4multirange int8multirange datemultirange tsmultirange tstzmultirange
		tsvector tsquery tid xid xid8 cid int2vector oidvector`) {
		kinds[name] = &kind{sql: name}
	}
}

var (
	aliases = map[string]string{
		"int2": "integer", "int4": "integer", "int8": "integer", "bit": "varbit", "varchar": "text", "name": "text",
	}
	// Boxes are equal if their areas are, paths if they have as many points, and the rest within a tolerance.
	looselyEqual = []string{"box", "circle", "line", "lseg", "path"}
)

// Of gives a column's form. A type that has no equality, such as json, or that is not built in, compares as Text.
//
// The error says that Postgres's equality cannot be reproduced. The form is then Text too, or an array of that.
func Of(column schema.Column) (Form, error) {
	name, f := column.Type.Name, Form{Name: Text.Name, Array: column.Type.Array}
	switch {
	case column.Type.IsCitext():
		f.Name = strings.TrimSuffix("citext-"+column.Folding, "-")
	case column.Collation != "":
		return f, fmt.Errorf("column %q has the nondeterministic collation %s", column.Name, column.Collation)
	case slices.Contains(looselyEqual, name):
		return Text, fmt.Errorf("column %q is of type %s, whose = holds for different values", column.Name, name)
	case aliases[name] != "":
		f.Name = aliases[name]
	case kinds[name] != nil:
		f.Name = name
	}
	return f, nil
}

// Known is false for a form of a later release.
func (f Form) Known() bool { return kinds[f.Name] != nil }

// Element is the form of an array's elements.
func (f Form) Element() Form { return Form{Name: f.Name} }

// Equal tells whether two forms are the same.
func (f Form) Equal(other Form) bool {
	return f.Name == other.Name && f.Array == other.Array && slices.Equal(f.Labels, other.Labels)
}

// IsText tells whether any text is a value: the form is that of text, char(n) or citext.
func (f Form) IsText() bool { return !f.Array && kinds[f.Name].sql == "" }

// FoldsCase tells whether the form is that of citext.
func (f Form) FoldsCase() bool { return strings.HasPrefix(f.Name, "citext") }

// KeepsPrinted tells whether Canonical changes nothing.
func (f Form) KeepsPrinted() bool { return kinds[f.Name].canonical == nil }

func (f Form) String() string {
	if f.Array {
		return f.Name + "[]"
	}
	return f.Name
}
