package clickhouse

import "encoding/binary"

// rowReader iterates over a vector's rows, and gives each in its encoded form.
type rowReader struct {
	v                  *vector
	row, element, page int
	data               []byte
}

func (r *rowReader) next() (nulls, data []byte) {
	v, end := r.v, r.element+1
	if v.typ.array {
		end = int(binary.LittleEndian.Uint64(v.ends[8*r.row:]))
	}
	// No row lies across two pages.
	if len(r.data) == 0 && r.page <= len(v.pages) {
		r.data = v.data
		if r.page < len(v.pages) {
			r.data = v.pages[r.page]
		}
		r.page++
	}
	if len(v.nulls) > 0 {
		nulls = v.nulls[r.element:end]
	}
	size := v.typ.measure(r.data, end-r.element)
	data, r.data = r.data[:size], r.data[size:]
	r.row, r.element = r.row+1, end
	return nulls, data
}

// measure gives the size in bytes of so many values at the start of a vector's data.
func (t *columnType) measure(data []byte, values int) (size int) {
	if t.width > 0 {
		return values * t.width
	}
	for range values {
		length, prefix := binary.Uvarint(data[size:])
		size += prefix + int(length)
	}
	return size
}

// addRows appends some rows of a vector of the same type.
func (v *vector) addRows(other *vector, picked func(row int) bool) {
	reader := rowReader{v: other}
	for row := range other.rows {
		if nulls, data := reader.next(); picked(row) {
			v.startPageIfFull()
			v.rows, v.nulls, v.data = v.rows+1, append(v.nulls, nulls...), append(v.data, data...)
			v.endArray()
		}
	}
}
