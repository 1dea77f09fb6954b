package clickhouse

import "github.com/shardstream/shardstream/schema"

var (
	timestampType = columnType{kind: kindDateTime, width: 8, scale: 6, zone: "UTC"}
	// Postgres divides to about 20 decimal places, so 30 keep most computed values exact.
	unconstrainedNumericType = decimalType(maxPrecision, 30)
)

// nativeTypes maps Postgres types to ClickHouse types. Any other is stored as a String.
var nativeTypes = map[string]columnType{
	"bool":        simpleTypes["Bool"],
	"uuid":        simpleTypes["UUID"],
	"int2":        simpleTypes["Int16"],
	"int4":        simpleTypes["Int32"],
	"int8":        simpleTypes["Int64"],
	"oid":         simpleTypes["Int64"],
	"float4":      simpleTypes["Float32"],
	"float8":      simpleTypes["Float64"],
	"numeric":     unconstrainedNumericType,
	"money":       decimalType(19, 2),
	"date":        simpleTypes["Date32"],
	"timestamp":   timestampType,
	"timestamptz": timestampType,
}

// defaultType is the type of a column that is not part of the row's identity.
func defaultType(source schema.Type) columnType {
	t := nativeTypes[source.Name]
	if precision, scale, ok := source.Numeric(); ok {
		// Postgres allows a negative scale, and one above the precision.
		t = decimalOrString(max(precision-scale, 0), max(scale, 0))
	}
	if source.IsRescaled() {
		t.scale = source.MoneyDigits()
	}
	// The elements of a box array are not separated by commas.
	t.array, t.nullable = source.Array && source.Name != "box", true
	return t
}

func decimalOrString(integral, scale int) columnType {
	if integral+scale > maxPrecision {
		return columnType{kind: kindString}
	}
	return decimalType(integral+scale, scale)
}

// identityType is the type of an identity column. It is String wherever the default type could store two different keys
// as the same value.
func identityType(source schema.Type) columnType {
	t := defaultType(source)
	_, _, constrained := source.Numeric()
	if t.array || t.kind == kindFloat || t.kind == kindDecimal && !constrained {
		return columnType{kind: kindString}
	}
	t.nullable = false
	return t
}

// canWrite tells whether values of a source type have a meaning in a type that the user chose.
func (t columnType) canWrite(source schema.Type) bool {
	native := nativeTypes[source.Name]
	switch {
	case t.isText():
		return true
	case t.array != defaultType(source).array:
		return false
	case t.kind == kindUUID:
		return native.kind == kindUUID || source.Name == "text" || source.Name == "varchar"
	}
	return t.kind == kindString || t.kind == native.kind || t.isNumber() && native.isNumber() ||
		t.isTemporal() && native.isTemporal()
}

// widen gives a type that holds the values of both. It allows only those changes for which the server converts a stored
// value to exactly what this package would have written. A process that still inserts the old type then does no harm.
// If there is no such type, it gives false.
func widen(stored, wanted columnType) (columnType, bool) {
	if stored.isText() {
		return stored, true
	}
	wide, ok := widenScalar(stored, wanted)
	wide.array, wide.nullable, wide.lowCardinality = stored.array, stored.nullable, stored.lowCardinality
	return wide, ok && stored.array == wanted.array
}

func widenScalar(stored, wanted columnType) (columnType, bool) {
	both := func(is func(columnType) bool) bool { return is(stored) && is(wanted) }
	switch {
	case stored.kind == kindString:
		return stored, true
	case wanted.kind == kindString:
		return wanted, stored.kind == kindInt || stored.kind == kindUUID
	case stored.kind == wanted.kind && stored.kind != kindDecimal:
		stored.width = max(stored.width, wanted.width)
		return stored, true
	case both(columnType.isTemporal):
		return timestampType, true
	case both(func(t columnType) bool { return t.kind == kindInt || t.kind == kindDecimal }):
		wide := decimalOrString(max(stored.integralDigits(), wanted.integralDigits()), max(stored.scale, wanted.scale))
		return wide, wide.kind == kindDecimal
	case both(func(t columnType) bool { return t.kind == kindFloat || t.kind == kindInt && t.width <= 4 }):
		return simpleTypes["Float64"], true
	}
	return stored, false
}

func (t columnType) integralDigits() int {
	if t.kind == kindInt {
		return map[int]int{1: 3, 2: 5, 4: 10, 8: 19}[t.width]
	}
	return t.precision - t.scale
}
