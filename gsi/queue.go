package gsi

import (
	"fmt"
	"sync/atomic"
)

// Overloaded refuses a request at once, because too many are waiting for the same server.
type Overloaded string

func (o Overloaded) Error() string { return string(o) }

// queue counts the requests that wait for one thing. With one for each, a dead server cannot crowd out the others.
type queue struct {
	what    string
	limit   int
	waiting atomic.Int64
}

// enter must be followed by leave, unless it fails.
func (q *queue) enter() error {
	if q.waiting.Add(1) > int64(q.limit) {
		q.leave()
		return Overloaded(fmt.Sprintf("%d requests are already waiting for %s; try again, or raise api.max_waiting", q.limit, q.what))
	}
	return nil
}

func (q *queue) leave() { q.waiting.Add(-1) }
