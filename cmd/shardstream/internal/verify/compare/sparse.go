package compare

import (
	"sync/atomic"
)

const pageWords = 128

// sparseArray is an array of atomic words. A page takes memory only once it is touched, so an array sized for the
// largest table costs little for a small one.
type sparseArray []atomic.Pointer[[pageWords]atomic.Uint64]

func newSparseArray(length int) sparseArray { return make(sparseArray, length/pageWords) }

func (a sparseArray) at(i uint32) *atomic.Uint64 {
	page := &a[i/pageWords]
	if page.Load() == nil {
		page.CompareAndSwap(nil, new([pageWords]atomic.Uint64))
	}
	return &page.Load()[i%pageWords]
}

// nonZero lists the indexes of the words that are not 0, in order.
func (a sparseArray) nonZero() (indexes []uint32) {
	for n := range a {
		page := a[n].Load()
		for i := 0; page != nil && i < pageWords; i++ {
			if page[i].Load() != 0 {
				indexes = append(indexes, uint32(n*pageWords+i))
			}
		}
	}
	return indexes
}
