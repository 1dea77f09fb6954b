package clickhouse

import (
	"encoding/binary"
	"strconv"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	chcolumn "github.com/ClickHouse/clickhouse-go/v2/lib/column"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// vector is one column of a block, held in ClickHouse's Native format, ready to send. The driver's own columns take Go
// values, which makes them several times slower (see BenchmarkColumn), and they let a value that is out of range wrap
// around.
type vector struct {
	// The embedded interface is nil. To send a column, the driver only calls the methods that vector defines.
	chcolumn.Interface
	name string
	typ  columnType
	rows int
	// ends holds each array's end, as a count of elements. nulls has a byte for each value or element.
	ends, nulls, data []byte
	// pages hold what comes before data, in a large vector.
	pages [][]byte
	// before has the lengths of nulls and data before the last add, for undo and lastSize.
	before [2]int
}

func newVector(typ columnType) *vector {
	typ.lowCardinality = false // the server makes its own dictionary
	return &vector{typ: typ}
}

func newVectors(columns []column) []*vector {
	return lists.Map(columns, func(c column) *vector { return newVector(c.typ) })
}

func (v *vector) Name() string        { return v.name }
func (v *vector) Type() chcolumn.Type { return chcolumn.Type(v.typ.String()) }
func (v *vector) Rows() int           { return v.rows }

func (v *vector) Encode(buffer *proto.Buffer) {
	buffer.PutRaw(v.ends)
	if v.typ.nullable {
		buffer.PutRaw(v.nulls)
	}
	for _, page := range v.pages {
		buffer.PutRaw(page)
	}
	buffer.PutRaw(v.data)
}

// external makes vectors a table that travels with a statement. Its columns are c0, c1 and so on.
func external(name string, vectors ...*vector) *ext.Table {
	table, _ := ext.NewTable(name) // only its column options can fail
	for i, v := range vectors {
		v.name = "c" + strconv.Itoa(i)
		table.Block().Columns = append(table.Block().Columns, v)
	}
	return table
}

func stringVector() *vector { return newVector(simpleTypes["String"]) }
func int64Vector() *vector  { return newVector(simpleTypes["Int64"]) }

func addString[T ~string | ~[]byte](v *vector, text T) {
	v.data = appendString(v.data, text)
	v.rows++
}

func (v *vector) addInt(n int64) {
	v.data = appendFixed(v.data, uint64(n), v.typ.width)
	v.rows++
}

func (v *vector) addBool(b bool) {
	if b {
		v.addInt(1)
	} else {
		v.addInt(0)
	}
}

// add appends a record's value, where nil is NULL, and tells how it had to be changed.
func (v *vector) add(source *schema.Type, value []byte) rules {
	v.before = [2]int{len(v.nulls), len(v.data)}
	v.rows++
	if !v.typ.array {
		return v.addScalar(source, value)
	}
	rule := emptied
	if value != nil {
		element := source.Element()
		array, rebased := managed.JSONArray(source, value)
		rule = rebased | v.addElements(&element, array)
	}
	v.endArray()
	return rule
}

// addText is add for a String that is not from a record.
func (v *vector) addText(text string) {
	v.before = [2]int{len(v.nulls), len(v.data)}
	v.nulls = append(v.nulls, 0)
	addString(v, text)
}

func (v *vector) endArray() {
	if v.typ.array {
		v.ends = binary.LittleEndian.AppendUint64(v.ends, uint64(len(v.nulls)))
	}
}

func (v *vector) addElements(element *schema.Type, array []byte) (rule rules) {
	for value := range schema.Elements(array) {
		if schema.IsArray(value) {
			rule |= flattened | v.addElements(element, value)
		} else {
			rule |= v.addScalar(element, value)
		}
	}
	return rule
}

var zeros [32]byte

func (v *vector) addScalar(source *schema.Type, value []byte) (rule rules) {
	if value != nil {
		v.data, rule = v.typ.appendScalar(v.data, source, value)
		if rule != nulled {
			v.nulls = append(v.nulls, 0)
			return rule
		}
	}
	v.nulls, v.data = append(v.nulls, 1), append(v.data, zeros[:max(1, v.typ.width)]...)
	return rule
}

// lastSize is the bytes that the last add took.
func (v *vector) lastSize() int {
	size := len(v.nulls) - v.before[0] + len(v.data) - v.before[1]
	if v.typ.array {
		size += 8
	}
	return size
}

// undo takes back the last add.
func (v *vector) undo() {
	v.rows--
	v.nulls, v.data = v.nulls[:v.before[0]], v.data[:v.before[1]]
	if v.typ.array {
		v.ends = v.ends[:len(v.ends)-8]
	}
}

func (v *vector) reset() {
	v.rows, v.ends, v.nulls, v.pages, v.data = 0, v.ends[:0], v.nulls[:0], nil, v.data[:0]
}

// appendRowBinary appends the vector's only row in the RowBinary format.
func (v *vector) appendRowBinary(dst []byte) []byte {
	if v.typ.array {
		dst = binary.AppendUvarint(dst, uint64(len(v.nulls)))
	}
	data := v.data
	for _, null := range v.nulls {
		size := v.typ.measure(data, 1)
		if v.typ.nullable {
			dst = append(dst, null)
		}
		if null == 0 {
			dst = append(dst, data[:size]...)
		}
		data = data[size:]
	}
	return dst
}
