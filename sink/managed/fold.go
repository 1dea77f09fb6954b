package managed

import "github.com/shardstream/shardstream/sink"

// Superseded tells, for each of count writes in log order, whether a later one has the same key.
// appendKey is called once for each, in order.
func Superseded(count int, appendKey func(dst []byte, i int) []byte) []bool {
	// All keys share one string, so that the map costs no allocation for each.
	var joined []byte
	ends := make([]int, count)
	for i := range ends {
		joined = appendKey(joined, i)
		ends[i] = len(joined)
	}
	keys, start := string(joined), 0
	last, superseded := make(map[string]int, count), make([]bool, count)
	for i, end := range ends {
		if earlier, seen := last[keys[start:end]]; seen {
			superseded[earlier] = true
		}
		last[keys[start:end]], start = i, end
	}
	return superseded
}

// Fold gives the last write for each key, in log order. That is all that a store needs of a batch.
func Fold[T any](writes []T, appendKey func(dst []byte, write T) []byte) []T {
	last := make([]T, 0, len(writes))
	keyOf := func(dst []byte, i int) []byte { return appendKey(dst, writes[i]) }
	for i, superseded := range Superseded(len(writes), keyOf) {
		if !superseded {
			last = append(last, writes[i])
		}
	}
	return last
}

// LastChanges is Fold by the rows' identities. A caller that skips some changes must leave them out beforehand,
// or one that is skipped would hide an earlier one that is not.
func LastChanges(changes []*sink.Change) []*sink.Change {
	return Fold(changes, func(dst []byte, c *sink.Change) []byte { return c.Table.AppendIdentity(dst, c.Row()) })
}
