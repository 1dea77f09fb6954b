package verify

import (
	"iter"
	"sync/atomic"
)

const pageWords = 128

// words is an array of numbers for concurrent use. A page takes memory once it is touched,
// so that an array sized for the largest table costs a small one little.
type words []atomic.Pointer[[pageWords]atomic.Uint64]

func newWords(length int) words { return make(words, length/pageWords) }

func (w words) at(i uint32) *atomic.Uint64 {
	page := &w[i/pageWords]
	if page.Load() == nil {
		page.CompareAndSwap(nil, new([pageWords]atomic.Uint64))
	}
	return &page.Load()[i%pageWords]
}

// nonZero yields the indexes of the words that are not 0, in order.
func (w words) nonZero() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for n := range w {
			page := w[n].Load()
			for i := 0; page != nil && i < pageWords; i++ {
				if page[i].Load() != 0 && !yield(uint32(n*pageWords+i)) {
					return
				}
			}
		}
	}
}
