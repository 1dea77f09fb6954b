package capture

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	maxStarting = 8
	// startingLimit is how long a session keeps its place while it starts. One that waits for a slow server, or for the
	// transactions that a new slot has to outlast, must not hold up the others.
	startingLimit = 3 * time.Second
)

// Admission lets only a few of a process's sessions start at once. A start takes several connections and many queries,
// under the server's timeouts. If hundreds shared the CPU, all would overrun those, and start again, for ever.
type Admission struct{ places *semaphore.Weighted }

// NewAdmission returns the Admission that a process's Readers share.
func NewAdmission() *Admission { return &Admission{semaphore.NewWeighted(maxStarting)} }

// enter waits for a place. Calling leave gives it up sooner than startingLimit.
func (a *Admission) enter(ctx context.Context) (leave func(), err error) {
	if err := a.places.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	leave = sync.OnceFunc(func() { a.places.Release(1) })
	time.AfterFunc(startingLimit, leave)
	return leave, nil
}
