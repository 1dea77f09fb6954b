package schema

// Row encodes a tuple as a record would hold it. The result has memory of its own.
func (t *Table) Row(tuple Tuple) Row {
	size := 0
	for _, text := range tuple {
		size += len(text) + len(`"false"`)
	}
	row, data := make(Row, len(tuple)), make([]byte, 0, size)
	for i, text := range tuple {
		if start := len(data); text != nil {
			data = t.Columns[i].Type.AppendJSON(data, text)
			row[i] = data[start:len(data):len(data)]
		}
	}
	return row
}
