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
	// refusals has, by shard, the requests for a backfill that have failed since the last that did not.
	refusals map[string]refusal
}

type refusal struct {
	err         string
	first, last time.Time
}

// refusalLifetime is well above the time between a consumer's requests. After it, the consumer has stopped asking.
const refusalLifetime = 10 * time.Second

// Refusal is a shard's error that a consumer keeps getting when it asks for a backfill.
type Refusal struct {
	Error string        `json:"error"`
	For   time.Duration `json:"for"`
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
	// Refusals is by shard.
	Refusals map[string]Refusal `json:"refusals,omitempty"`
}

// NewActivity is for a consumer that starts now.
func NewActivity() *Activity { return &Activity{applied: time.Now(), refusals: map[string]refusal{}} }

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

// Requested records the outcome of asking a shard for a backfill.
func (a *Activity) Requested(shard string, err error) {
	a.update(func(now time.Time) {
		earlier := a.refusals[shard]
		switch {
		case err == nil:
			delete(a.refusals, shard)
		case now.Sub(earlier.last) > refusalLifetime:
			a.refusals[shard] = refusal{err.Error(), now, now}
		default:
			a.refusals[shard] = refusal{err.Error(), earlier.first, now}
		}
	})
}

// Report returns the present state.
func (a *Activity) Report() (report ActivityReport) {
	a.update(func(now time.Time) {
		report = ActivityReport{Error: a.err, Sweeping: a.sweeping, Idle: now.Sub(a.applied)}
		report.Refusals = map[string]Refusal{}
		for shard, r := range a.refusals {
			if now.Sub(r.last) <= refusalLifetime {
				report.Refusals[shard] = Refusal{r.err, r.last.Sub(r.first)}
			}
		}
		if !a.failingSince.IsZero() {
			report.Failing = now.Sub(a.failingSince)
		}
		if !a.applyingSince.IsZero() {
			report.Applying = now.Sub(a.applyingSince)
		}
	})
	return report
}
