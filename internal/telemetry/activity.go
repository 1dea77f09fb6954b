package telemetry

import (
	"sync"
	"time"
)

// recoveryTime is how long batches must keep succeeding before a failure is forgotten. A consumer that fails at one
// record can still apply a batch from other partitions each time that it starts again.
const recoveryTime = 3 * time.Second

// Activity follows how a target's consumer is faring, for its process to report. A nil Activity ignores all calls.
type Activity struct {
	mu  sync.Mutex
	err string
	// Each of these times is zero while it does not apply.
	failingSince, recoveringSince, applyingSince time.Time
	applied                                      time.Time
	sweeping                                     bool
}

// ActivityReport is an Activity at one instant.
type ActivityReport struct {
	// Error is the last one, and Failing the time since the first, if the consumer has not recovered.
	Error   string        `json:"error,omitempty"`
	Failing time.Duration `json:"failing,omitempty"`
	// Applying is how long the target has had the present batch. Sweeping says that the batch may rightly take hours.
	Applying time.Duration `json:"applying,omitempty"`
	Sweeping bool          `json:"sweeping,omitempty"`
	// Idle is the time since a batch was applied, or else since the consumer started.
	Idle time.Duration `json:"idle"`
}

// NewActivity is for a consumer that starts now.
func NewActivity() *Activity { return &Activity{applied: time.Now()} }

func (a *Activity) update(change func(now time.Time)) {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		change(time.Now())
	}
}

// Applying records that the target has been given a batch.
func (a *Activity) Applying(sweeping bool) {
	a.update(func(now time.Time) { a.applyingSince, a.sweeping = now, sweeping })
}

// Applied records the end of that batch. Failed follows if its error counts as a failure.
func (a *Activity) Applied(err error) {
	a.update(func(now time.Time) {
		a.applyingSince, a.sweeping = time.Time{}, false
		if err != nil {
			return
		}
		a.applied = now
		if a.recoveringSince.IsZero() {
			a.recoveringSince = now
		} else if now.Sub(a.recoveringSince) > recoveryTime {
			a.err, a.failingSince = "", time.Time{}
		}
	})
}

// Failed records an error after which the consumer starts again.
func (a *Activity) Failed(err error) {
	a.update(func(now time.Time) {
		a.err, a.recoveringSince = err.Error(), time.Time{}
		if a.failingSince.IsZero() {
			a.failingSince = now
		}
	})
}

// Report returns the present state.
func (a *Activity) Report() (report ActivityReport) {
	a.update(func(now time.Time) {
		report = ActivityReport{Error: a.err, Sweeping: a.sweeping, Idle: now.Sub(a.applied)}
		if !a.failingSince.IsZero() {
			report.Failing = now.Sub(a.failingSince)
		}
		if !a.applyingSince.IsZero() {
			report.Applying = now.Sub(a.applyingSince)
		}
	})
	return report
}
