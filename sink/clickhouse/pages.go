package clickhouse

import "sync"

// A block's vectors grow by pages that all blocks share. Growing in one piece would copy each many times,
// and fresh memory costs as much to touch as the encoding does.

const (
	pageBytes = 64 << 10
	// pageMargin is the room that a page must have for the next value. A larger one makes it grow.
	pageMargin = 4 << 10
)

var sparePages = sync.Pool{New: func() any { return new([pageBytes]byte) }}

// startPageIfFull is called between rows.
func (v *vector) startPageIfFull() {
	if len(v.data) > pageBytes-pageMargin {
		v.pages, v.data = append(v.pages, v.data), sparePages.Get().(*[pageBytes]byte)[:0]
	}
}

func (v *vector) release() {
	for _, page := range append(v.pages, v.data) {
		if cap(page) == pageBytes {
			sparePages.Put((*[pageBytes]byte)(page[:pageBytes]))
		}
	}
	v.pages, v.data = nil, nil
}
