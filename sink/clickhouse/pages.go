package clickhouse

import "sync"

// A vector grows by fixed pages, from a pool that all blocks share. One growing slice would be copied many times, and
// touching fresh memory costs as much as the encoding does.

const (
	pageBytes = 64 << 10
	// pageMargin is the free space below which a page counts as full. A value that needs more than is left makes append
	// reallocate the page.
	pageMargin = 4 << 10
)

var sparePages = sync.Pool{New: func() any { return new([pageBytes]byte) }}

// startPageIfFull must only be called between rows, so that no row spans two pages.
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
