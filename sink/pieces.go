package sink

import (
	"bytes"
	"hash/crc32"
	"maps"

	"github.com/shardstream/shardstream/schema"
)

// pieces reassembles the values that were too large for one record. The pieces of a value arrive in order, but with
// duplicates, and mixed with the records of other sources and of another capture process of the same source.
type pieces map[pieceKey]*assembly

type pieceKey struct {
	source   string
	position schema.Position
	// Two capture processes may encode the same change differently, or cut the same value differently.
	checksum, count uint64
}

type assembly struct {
	first int64
	parts [][]byte
}

// add takes a record's piece header and its data. It gives the value with the last piece, and nil until then.
func (p pieces) add(source string, position schema.Position, header []byte, offset int64, data []byte) ([]byte, error) {
	piece, err := schema.ParsePiece(header)
	if err != nil {
		return nil, err
	}
	key := pieceKey{source, position, piece.Checksum, piece.Count}
	if p[key] == nil && piece.Index == 0 {
		p[key] = &assembly{first: offset}
	}
	a := p[key]
	if a == nil || piece.Index != uint64(len(a.parts)) {
		return nil, nil
	}
	a.parts = append(a.parts, bytes.Clone(data))
	if uint64(len(a.parts)) < piece.Count {
		return nil, nil
	}
	delete(p, key)
	value := bytes.Join(a.parts, nil)
	if uint64(crc32.ChecksumIEEE(value)) != piece.Checksum {
		return nil, schema.ErrMalformed
	}
	return value, nil
}

// abandon forgets a source's unfinished values below a position. The process that was publishing them has died.
func (p pieces) abandon(source string, below schema.Position) {
	maps.DeleteFunc(p, func(key pieceKey, _ *assembly) bool {
		return key.source == source && key.position.Compare(below) < 0
	})
}

// rewind is how far before next a restart has to read to find every unfinished value.
func (p pieces) rewind(next int64) (distance int64) {
	for _, a := range p {
		distance = max(distance, next-a.first)
	}
	return distance
}
