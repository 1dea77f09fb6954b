package schema

// Row encodes a tuple as a record would hold it. The result has memory of its own.
func (t *Table) Row(tuple Tuple) Row {
	size := 0
	for _, text := range tuple {
		size += len(text) + len(`"false"`)
	}
	row := make(Row, len(tuple))
	t.FillRow(row, make([]byte, 0, size), tuple)
	return row
}

// FillRow is Row in the caller's memory. It appends the values to data, and returns that.
func (t *Table) FillRow(row Row, data []byte, tuple Tuple) []byte {
	for i, text := range tuple {
		row[i] = nil
		if start := len(data); text != nil {
			data = t.Columns[i].Type.AppendJSON(data, text)
			row[i] = data[start:len(data):len(data)]
		}
	}
	return data
}
