package api

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// A shared deadline comes early by at most a request's timeout divided by earliestShare.
	earliestShare = 50
	// sharedFor is the least time between two new shared contexts. It bounds their number, as none is cancelled.
	sharedFor = 10 * time.Millisecond
)

// deadlines lets requests that are to end at about the same time share a context.
// A timer for each, tied to its connection, is about 6% of what a lookup costs the process.
type deadlines struct {
	latest atomic.Pointer[sharedDeadline]
}

type sharedDeadline struct {
	ctx            context.Context
	cancel         context.CancelFunc
	made, deadline time.Time
}

// within gives a context that does not end when the client hangs up.
// So it is only for work that holds nothing but a place in a queue.
func (d *deadlines) within(timeout time.Duration) (context.Context, context.CancelFunc) {
	now, latest := time.Now(), d.latest.Load()
	deadline := now.Add(timeout)
	if latest != nil && !latest.deadline.After(deadline) && deadline.Sub(latest.deadline) <= timeout/earliestShare {
		return latest.ctx, func() {}
	}
	own := &sharedDeadline{made: now, deadline: deadline}
	own.ctx, own.cancel = context.WithDeadline(context.Background(), deadline)
	if (latest == nil || now.Sub(latest.made) >= sharedFor) && d.latest.CompareAndSwap(latest, own) {
		return own.ctx, func() {}
	}
	return own.ctx, own.cancel
}
