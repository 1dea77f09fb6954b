package clickhouse

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

type kind uint8

const (
	kindString kind = iota
	kindInt
	kindUInt
	kindFloat
	kindDecimal
	kindBool
	kindUUID
	kindDate
	kindDateTime
)

const maxPrecision = 76

// columnType is a ClickHouse type that this package can write exactly.
type columnType struct {
	kind kind
	// width is a value's size in bytes, and 0 for a String.
	width int
	// scale counts the digits after the point, of a decimal or of a time's seconds.
	precision, scale int
	zone             string
	// For an array, nullable and lowCardinality are those of its elements.
	array, nullable, lowCardinality bool
}

var simpleTypes = map[string]columnType{
	"String":   {kind: kindString},
	"Bool":     {kind: kindBool, width: 1},
	"UUID":     {kind: kindUUID, width: 16},
	"Int8":     {kind: kindInt, width: 1},
	"Int16":    {kind: kindInt, width: 2},
	"Int32":    {kind: kindInt, width: 4},
	"Int64":    {kind: kindInt, width: 8},
	"UInt8":    {kind: kindUInt, width: 1},
	"UInt16":   {kind: kindUInt, width: 2},
	"UInt32":   {kind: kindUInt, width: 4},
	"UInt64":   {kind: kindUInt, width: 8},
	"Float32":  {kind: kindFloat, width: 4},
	"Float64":  {kind: kindFloat, width: 8},
	"Date":     {kind: kindDate, width: 2},
	"Date32":   {kind: kindDate, width: 4},
	"DateTime": {kind: kindDateTime, width: 4, zone: "UTC"},
}

var (
	decimalSyntax    = regexp.MustCompile(`^Decimal\((\d\d?), *(\d\d?)\)$`)
	dateTimeSyntax   = regexp.MustCompile(`^DateTime\('([\w/+-]+)'\)$`)
	dateTime64Syntax = regexp.MustCompile(`^DateTime64\(([0-6])(?:, *'([\w/+-]+)')?\)$`)
)

func decimalType(precision, scale int) columnType {
	t := columnType{kind: kindDecimal, width: 32, precision: precision, scale: scale}
	switch {
	case precision <= 9:
		t.width = 4
	case precision <= 18:
		t.width = 8
	case precision <= 38:
		t.width = 16
	}
	return t
}

func parseType(written string) (columnType, error) {
	name := written
	unwrap := func(wrapper string) bool {
		inner, opens := strings.CutPrefix(name, wrapper+"(")
		inner, closes := strings.CutSuffix(inner, ")")
		if opens && closes {
			name = inner
		}
		return opens && closes
	}
	array, lowCardinality, nullable := unwrap("Array"), unwrap("LowCardinality"), unwrap("Nullable")
	t, known := parseScalarType(name)
	if !known || lowCardinality && t.kind != kindString {
		return t, fmt.Errorf(
			"type %q is not supported: use String, LowCardinality(String), Int8 to Int64, UInt8 to UInt64, "+
				"Float32, Float64, Decimal(P, S), Bool, UUID, Date, Date32, DateTime, DateTime64(0 to 6), or an "+
				"Array of one", written)
	}
	t.array, t.lowCardinality, t.nullable = array, lowCardinality, nullable
	return t, nil
}

func parseScalarType(name string) (columnType, bool) {
	if m := decimalSyntax.FindStringSubmatch(name); m != nil {
		precision, _ := strconv.Atoi(m[1])
		scale, _ := strconv.Atoi(m[2])
		return decimalType(precision, scale), 1 <= precision && precision <= maxPrecision && scale <= precision
	}
	if m := dateTimeSyntax.FindStringSubmatch(name); m != nil {
		return columnType{kind: kindDateTime, width: 4, zone: m[1]}, true
	}
	if m := dateTime64Syntax.FindStringSubmatch(name); m != nil {
		return columnType{kind: kindDateTime, width: 8, scale: int(m[1][0] - '0'), zone: cmp.Or(m[2], "UTC")}, true
	}
	t, known := simpleTypes[name]
	return t, known
}

func (t columnType) String() string {
	name := t.scalarName()
	if t.nullable {
		name = "Nullable(" + name + ")"
	}
	if t.lowCardinality {
		name = "LowCardinality(" + name + ")"
	}
	if t.array {
		name = "Array(" + name + ")"
	}
	return name
}

func (t columnType) scalarName() string {
	switch {
	case t.kind == kindDecimal:
		return fmt.Sprintf("Decimal(%d, %d)", t.precision, t.scale)
	case t.kind == kindDateTime && t.width == 4:
		return "DateTime('" + t.zone + "')"
	case t.kind == kindDateTime:
		return fmt.Sprintf("DateTime64(%d, '%s')", t.scale, t.zone)
	}
	for name, simple := range simpleTypes {
		if simple.kind == t.kind && simple.width == t.width {
			return name
		}
	}
	panic("a columnType that parseType cannot have made")
}

func (t columnType) isInteger() bool { return t.kind == kindInt || t.kind == kindUInt }

func (t columnType) isNumber() bool {
	return t.isInteger() || t.kind == kindFloat || t.kind == kindDecimal
}

func (t columnType) isTemporal() bool { return t.kind == kindDate || t.kind == kindDateTime }

// isText tells whether the type holds any value, as its Postgres text.
func (t columnType) isText() bool { return t.kind == kindString && !t.array }
