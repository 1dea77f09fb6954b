package index

import "github.com/shardstream/shardstream/schema"

// AppendRow appends all of a row's columns as a JSON object, in the form that applications get.
func AppendRow(dst []byte, table *schema.Table, row schema.Row) []byte {
	dst = append(dst, '{')
	for i, c := range table.Columns {
		dst = appendValue(appendMember(dst, i, c.Name), c.Type, row[i])
	}
	return append(dst, '}')
}

// appendMember starts the member at place n of a JSON object.
func appendMember(dst []byte, n int, name string) []byte {
	if n > 0 {
		dst = append(dst, ',')
	}
	return append(schema.AppendString(dst, name), ':')
}

// appendValue writes a value as applications get it. That differs from its form in a Kafka record in two ways:
// a bigint is a string, so that JavaScript cannot round it, and a json or jsonb value is embedded and not quoted.
func appendValue(dst []byte, t schema.Type, value []byte) []byte {
	switch {
	case value == nil:
		return append(dst, "null"...)
	case schema.IsArray(value):
		dst = append(dst, '[')
		start := len(dst)
		for element := range schema.Elements(value) {
			if len(dst) > start {
				dst = append(dst, ',')
			}
			dst = appendValue(dst, t.Element(), element)
		}
		return append(dst, ']')
	case t.Array:
	case t.Name == "int8":
		return schema.AppendString(dst, value)
	case t.Name == "json", t.Name == "jsonb":
		return append(dst, t.Text(value)...)
	}
	return append(dst, value...)
}
