package traffic

import (
	"fmt"
	"sync/atomic"
)

// Overloaded refuses a request at once, because too many are waiting for the same server.
type Overloaded string

func (o Overloaded) Error() string { return string(o) }

// Queue counts the requests that wait for one thing, and refuses those above a limit.
// Each server has queues of its own, so that requests for a dead one cannot crowd out those for the others.
type Queue struct {
	// What completes "waiting for" in the refusal.
	What  string
	Limit int

	waiting atomic.Int64
}

// Enter must be followed by Leave, unless it fails.
func (q *Queue) Enter() error {
	if q.waiting.Add(1) > int64(q.Limit) {
		q.Leave()
		return Overloaded(fmt.Sprintf(
			"%d requests are already waiting for %s; try again, or raise api.max_waiting", q.Limit, q.What))
	}
	return nil
}

// Leave ends a wait.
func (q *Queue) Leave() { q.waiting.Add(-1) }
