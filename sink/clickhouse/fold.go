package clickhouse

import "github.com/shardstream/shardstream/sink/managed"

// fold gives a block with only the last entry for each sort key, which is all that a merge would keep. The last
// reloaded entry is kept as well, because it makes the insert look for the row under other sort keys.
func (b *block) fold() *block {
	readers := []rowReader{{v: b.origins.identity}, {v: b.reloaded}}
	for _, c := range b.storage.mutableKeyColumns() {
		readers = append(readers, rowReader{v: b.values[b.storage.index(c.name)]})
	}
	replaced := managed.Superseded(b.rows(), func(key []byte, _ int) []byte {
		for i := range readers {
			null, value := readers[i].next()
			key = append(append(key, null...), value...)
		}
		return key
	})
	folded := b.pick(func(row int) bool { return !replaced[row] })
	folded.folded = true
	return folded
}
