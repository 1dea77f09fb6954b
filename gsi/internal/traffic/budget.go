package traffic

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// freeBytes of each request are not counted, so that large requests cannot crowd out the usual small ones.
const freeBytes = 32 << 10

// Budget bounds the memory that the requests in flight take together.
type Budget struct {
	Limit int64
	used  atomic.Int64
}

// Account counts the memory of one request. It is safe for concurrent use. With no Budget it only counts.
type Account struct {
	Budget *Budget
	// Limit is the most that this request may take, unless it is 0.
	Limit int64

	taken atomic.Int64
	// refused is set once the budget has had no room.
	refused atomic.Bool

	mu      sync.Mutex
	charged int64
	closed  bool
}

// Add counts some bytes, or gives back a negative number of them. If it gives false, they must not be kept, and the
// request must fail with Err, or for being AboveLimit.
func (a *Account) Add(bytes int) bool {
	taken := a.taken.Add(int64(bytes))
	if a.Limit > 0 && taken > a.Limit {
		return false
	}
	if taken <= freeBytes || a.Budget == nil {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	more := taken - freeBytes - a.charged
	switch {
	case a.closed || a.refused.Load():
		return false // a shared statement can go on reading for a request that has ended
	case more <= 0:
		return true
	case a.Budget.used.Add(more) > a.Budget.Limit:
		a.Budget.used.Add(-more)
		a.refused.Store(true)
		return false
	}
	a.charged += more
	return true
}

// Taken is the sum of what has been added.
func (a *Account) Taken() int64 { return a.taken.Load() }

// AboveLimit tells whether the request has asked for more than its own limit.
func (a *Account) AboveLimit() bool { return a.Limit > 0 && a.taken.Load() > a.Limit }

// Err is Overloaded if the budget has had no room for the request.
func (a *Account) Err() error {
	if !a.refused.Load() {
		return nil
	}
	return Overloaded(fmt.Sprintf("the requests in flight take all of api.max_memory, which is %d MiB; "+
		"try again, ask for less, or raise it", a.Budget.Limit>>20))
}

// Close gives the memory back to the budget.
func (a *Account) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.charged > 0 {
		a.Budget.used.Add(-a.charged)
	}
	a.closed, a.charged = true, 0
}
