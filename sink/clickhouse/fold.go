package clickhouse

// fold gives a block with only the last entry for each place of each row, which is all that a merge would keep.
// The last that is reloaded stays too, since it has other places to empty.
func (b *block) fold() *block {
	readers := []rowReader{{v: b.stamps.identity}, {v: b.reloaded}}
	for _, c := range b.layout.placeColumns() {
		readers = append(readers, rowReader{v: b.values[b.layout.index(c.name)]})
	}
	var joined []byte
	ends := make([]int, b.rows())
	for row := range ends {
		for i := range readers {
			null, value := readers[i].next()
			joined = append(append(joined, null...), value...)
		}
		ends[row] = len(joined)
	}
	places, start := string(joined), 0
	last, replaced := map[string]int{}, make([]bool, b.rows())
	for row, end := range ends {
		place := places[start:end]
		if older, again := last[place]; again {
			replaced[older] = true
		}
		last[place], start = row, end
	}
	folded := b.pick(func(row int) bool { return !replaced[row] })
	folded.folded = true
	return folded
}
